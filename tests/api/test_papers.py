"""The published configs, from generated copies of the official downloads to scores and the submission."""

import json
import runpy
import sys
import zipfile

import numpy as np
import pytest

import pb_jax
from pb_jax.data import sampling
from tests.helpers import ROOT, TINY, TINY_NETWORK, sets
from tests.layouts import SCANNET_SPLIT, write_s3dis, write_scannet, write_semantickitti, write_sensaturban

pytestmark = pytest.mark.usefixtures("quick_compile")


def config(name):
    return ROOT / "configs" / f"{name}.py"


def data_prep(monkeypatch, script, *arguments):
    monkeypatch.setattr(sys, "argv", [script, *map(str, arguments)])
    with pytest.raises(SystemExit) as stop:
        runpy.run_path(str(ROOT / "data_prep" / script), run_name="__main__")
    assert stop.value.code == 0


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("s3dis_kpconv", 32_778_002),
        ("s3dis_kpconv_baseline", 24_380_813),
        ("sensaturban_kpconv", 32_775_122),
        ("sensaturban_kpconv_baseline", 24_377_933),
        ("s3dis_pointnet2", 2_192_946),
        ("s3dis_pointnet2_baseline", 968_365),
    ],
)
def test_parameter_counts(command, name, parameters):
    assert json.loads(command("inspect", config(name), "--json")[1])["parameters"] == parameters


@pytest.mark.parametrize(
    ("form", "name"), [("unaligned", "kpconv"), ("aligned", "pointnet2"), ("npy", "kpconv_baseline")]
)
def test_s3dis_from_download_to_area_5(command, monkeypatch, tmp_path, form, name):
    rooms, prepared = write_s3dis(tmp_path / "download", form, areas=(1, 5)), tmp_path / "prepared"
    options = ["--config", config(f"s3dis_{name}"), *sets(TINY_NETWORK | {"crop.max_points": 256})]
    data_prep(monkeypatch, "s3dis.py", tmp_path / "download", "--out", prepared, *options)
    assert sum(pb_jax.inspect(prepared)["groups"].values()) == (2 if form == "unaligned" else len(rooms))
    assert command("train", prepared, "--out", tmp_path / "run", "--steps", 3, "--seed", 4, *options)[0] == 0
    assert command("evaluate", tmp_path / "run", prepared, "--votes", 2, "--out", tmp_path / "5.json")[0] == 0
    result = json.loads((tmp_path / "5.json").read_text())
    assert result["points"] == sum(len(rows) for room, rows in rooms.items() if room.startswith("Area_5"))
    expected = {"split": ["Area_5"], "scored_on": "raw points", "votes": 2, "checkpoint": "last", "step": 3, "seed": 4}
    assert result["protocol"] == expected | {"boundaries_on": "the grid"}
    assert ("head_f" in result["boundary"]) == ("baseline" not in name)
    if form != "npy":
        return

    other = [*options, "--set", "data.holdout=Area_1", "--set", "data.features=one,rgb,z"]
    assert command("train", prepared, "--out", tmp_path / "fold", "--steps", 1, *other)[0] == 0
    assert command("evaluate", tmp_path / "fold", prepared, "--votes", 2, "--out", tmp_path / "1.json")[0] == 0
    pooled = json.loads(command("pool", tmp_path / "1.json", tmp_path / "5.json", "--json")[1])
    confusion = np.array(pooled["confusion"])
    assert pooled["points"] == sum(map(len, rooms.values())) and pooled["protocol"]["split"] == ["Area_1", "Area_5"]
    assert pooled["oa"] == pytest.approx(100 * confusion.trace() / confusion.sum(), abs=1e-3)
    assert "more than one" in command("pool", tmp_path / "5.json", tmp_path / "5.json")[2]
    for change, cause in (
        ("data.grid=0.1", "prepared with other settings"),
        ("data.holdout=Area_7", "Area_7"),
        ("data.holdout=Area_1,Area_5", "left to train on"),
    ):
        assert cause in command("train", prepared, "--out", tmp_path / "no", *options, "--set", change)[2]


def test_sensaturban_from_stored_batches_to_the_submission(command, monkeypatch, tmp_path):
    blocks, prepared = write_sensaturban(tmp_path / "download"), tmp_path / "prepared"
    data_prep(monkeypatch, "sensaturban.py", tmp_path / "download", "--out", prepared, "--batches", 4, *sets(TINY))
    (tmp_path / "download").rename(tmp_path / "gone")
    monkeypatch.setattr(sampling, "draw_crop", None)  # no live batch can be built
    status, _, messages = command("train", prepared, "--out", tmp_path / "run", "--steps", 6)
    assert status == 0 and "Reading 4 stored batches" in messages
    assert pb_jax.evaluate(tmp_path / "run", prepared)["protocol"]["split"] == ["val"]
    assert command("submit", tmp_path / "run", prepared, "--out", tmp_path / "test.zip")[0] == 0
    with zipfile.ZipFile(tmp_path / "test.zip") as archive:
        assert len(archive.namelist()) == 6
        for name in archive.namelist():
            block, labels = name.removesuffix(".label"), np.frombuffer(archive.read(name), np.uint8)
            assert len(labels) == len(blocks[block]) and labels.max() < 13
    expected = pb_jax.predict(tmp_path / "run", tmp_path / f"gone/test/{block}.ply").labels
    np.testing.assert_array_equal(labels, expected)


RETRO = sorted(path.stem for path in (ROOT / "configs").glob("*_retro.py"))
WRITERS = {
    "s3dis": lambda root: write_s3dis(root, "unaligned", areas=(1, 5)),
    "scannet": write_scannet,
    "semantickitti": write_semantickitti,
}
HELD_OUT = {"s3dis": "Area_5", "scannet": SCANNET_SPLIT["val"], "semantickitti": "08"}


@pytest.mark.parametrize(
    "name", [name if "kitti" in name else pytest.param(name, marks=pytest.mark.slow) for name in RETRO]
)
def test_retro_fpn_from_download_to_scores_and_levels(command, monkeypatch, tmp_path, name):
    dataset, prepared, run = name.split("_")[0], tmp_path / "prepared", tmp_path / "run"
    clouds = WRITERS[dataset](tmp_path / "download")
    two_levels = {"model.blocks": 1, "retro.k": 4, "retro.rates": (1, 2), "retro.weights": (1, 0.5)}
    voxels = {"batch.neighbors": None} if "minkunet" in name else {}  # their tables have a fixed width
    options = ["--config", config(name), *sets(TINY_NETWORK | two_levels | voxels | {"crop.max_points": 256})]
    data_prep(monkeypatch, f"{dataset}.py", tmp_path / "download", "--out", prepared, *options)
    assert command("train", prepared, "--out", run, "--steps", 2, *options)[0] == 0
    result = pb_jax.evaluate(run, prepared, votes=2)
    # Two steps learn nothing, but each labelled raw point of the held-out part must be scored once, under its class.
    truth = np.concatenate([rows[:, -1] for key, rows in clouds.items() if key.startswith(HELD_OUT[dataset])])
    truth, confusion = pb_jax.load(run).classes.indices(truth.astype(int)), np.array(result["confusion"])
    np.testing.assert_array_equal(confusion.sum(axis=1), np.bincount(truth[truth >= 0], minlength=len(confusion)))
    hits, true = confusion.diagonal(), confusion.sum(axis=1)
    iou = (hits / np.maximum(true + confusion.sum(axis=0) - hits, 1))[(true > 0) | (dataset == "semantickitti")]
    assert result["points"] == true.sum() > 0 and result["miou"] == pytest.approx(100 * iou.mean(), abs=1e-3)
    assert json.loads((run / "metrics.jsonl").read_text().splitlines()[0])["coarse_loss"] > 0
    if dataset == "semantickitti":
        rows = np.random.default_rng(0).uniform(0, 3, (500, 4))
        pb_jax.write_cloud(tmp_path / "scan.ply", pb_jax.PointCloud(rows[:, :3], {"remission": rows[:, 3]}))
        assert command("predict", run, tmp_path / "scan.ply", "--out", tmp_path / "out.ply", "--levels")[0] == 0
        fields = pb_jax.read_cloud(tmp_path / "out.ply").fields
        np.testing.assert_array_equal(
            pb_jax.predict_levels(run, tmp_path / "scan.ply"), [fields["label"], fields["level_1"]]
        )
        assert command("submit", run, prepared, "--out", tmp_path / "submission.zip")[0] == 0
