"""Train, evaluate and predict as a user would, on one small run of the default model."""

import errno
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from dataclasses import replace
from functools import partial

import jax
import laspy
import numpy as np
import pytest
from filelock import FileLock

import pb_jax
from pb_jax import InputError, PointCloud
from pb_jax.api.predicting import Request, labelled
from pb_jax.data.augment import map_directions, view_matrix
from pb_jax.io import array_source, file_source
from pb_jax.scenes.scene import BLOCK_CELLS
from pb_jax.system.resources import cache_dir
from pb_jax.training import loop
from pb_jax.training.dispatch import run_steps
from tests.helpers import CLASSES, ROOT, TINY, sets, village

STEPS = 150
ON_CELLS = ROOT / "tests/stored/0.1.0/run"  # a KPConv, which labels the cells of crops


def train(home, out, **options):
    options = {"val": home / "val.laz", "classes": CLASSES, "overrides": TINY, "steps": STEPS} | options
    return pb_jax.train(home / "train", out, checkpoint_every=40, **options)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("job")
    for seed, name in enumerate(["train/a.LAZ", "train/more/b.ply", "val.laz"]):
        pb_jax.write_cloud(home / name, village(seed))
    compiled = []

    def listen(event, seconds, fun_name="", **_):
        if event.endswith("backend_compile_duration"):
            compiled.append(fun_name)

    jax.clear_caches()
    jax.monitoring.register_event_duration_secs_listener(listen)
    train(home, home / "run")
    jax.monitoring.unregister_event_duration_listener(listen)
    (home / "compiled").write_text(" ".join(compiled))
    return home


def test_a_run_compiles_each_step_once(home):
    compiled = (home / "compiled").read_text()
    assert compiled.count("train_steps") == compiled.count("first_pass") == compiled.count("second_pass") == 1


def test_evaluate_agrees_with_validation_and_with_the_written_labels(home, command, tmp_path):
    status, output, messages = command("evaluate", home / "run", home / "val.laz", "--json")
    scores = json.loads(output)
    assert status == 0 and scores["miou"] > 85 and list(scores["iou"]) == list(CLASSES) and "code 9" in messages
    records = [json.loads(line) for line in (home / "run/metrics.jsonl").read_text().splitlines()]
    assert records[-1]["val_miou"] == scores["miou"] and records[-1]["step"] == STEPS
    assert {"semantic_loss", "boundary_loss", "direction_loss"} < set(records[0])

    assert command("predict", home / "run", home / "val.laz", "--out", tmp_path / "out.laz", "--extras")[0] == 0
    before, after = laspy.read(home / "val.laz"), laspy.read(tmp_path / "out.laz")
    truth, written = np.array(before.classification), np.array(after.classification)
    np.testing.assert_array_equal(before.xyz, after.xyz)
    assert set(written[truth != 9]) == {2, 5, 6} and set(written[truth == 9]) == {9}
    assert 100 * (written == np.where(truth == 3, 5, truth))[truth != 9].mean() == pytest.approx(scores["oa"], abs=1e-3)
    np.testing.assert_array_equal(after.confidence, pb_jax.predict(home / "run", home / "val.laz").confidence)
    assert 0 <= after.boundary.min() < after.boundary.max() <= 1
    np.testing.assert_allclose(np.linalg.norm([after[f"direction_{a}"] for a in "xyz"], axis=0), 1, atol=1e-4)
    voted = json.loads(command("evaluate", home / "run", home / "val.laz", "--votes", 2, "--json")[1])
    assert voted["protocol"]["votes"] == 2 and scores["protocol"]["votes"] == 1
    assert "mIoU@boundary" in command("evaluate", home / "run", home / "val.laz")[1]


def test_a_run_is_drawn_reported_and_exported(home, command, tmp_path):
    assert command("export", home / "run", "--out", tmp_path / "model")[0] == 0
    found, expected = (pb_jax.predict(one, home / "val.laz") for one in (tmp_path / "model", home / "run"))
    jax.tree.map(np.testing.assert_array_equal, found, expected)
    assert command("view", home / "val.laz", "--run", home / "run", "--out", tmp_path / "view.html")[0] == 0
    assert "<button>Direction</button>" in (tmp_path / "view.html").read_text(encoding="utf-8")
    assert command("report", home / "run", "--data", home / "val.laz", "--out", tmp_path / "scores.csv")[0] == 0
    assert f"{pb_jax.evaluate(home / 'run', home / 'val.laz')['miou']:.1f}" in (tmp_path / "scores.csv").read_text()


def test_results_of_different_clouds_in_memory_are_pooled(home):
    run = pb_jax.load(home / "run")
    first, second = (pb_jax.evaluate(run, village(seed, 700, 10.0)) for seed in (1, 2))
    assert pb_jax.pool([first, second])["confusion"] == np.add(first["confusion"], second["confusion"]).tolist()
    with pytest.raises(InputError, match="more than one"):
        pb_jax.pool([first, pb_jax.evaluate(run, village(1, 700, 10.0))])


def test_moving_a_tile_leaves_the_labels_of_cells_alone():
    cloud = village(7)
    here = pb_jax.predict(ON_CELLS, PointCloud(cloud.xyz, {"intensity": cloud.fields["intensity"]}))
    there = pb_jax.predict(ON_CELLS, PointCloud(cloud.xyz + np.array([500_000, 5_000_000, 1500]), cloud.fields))
    assert len(here.labels) == len(cloud)
    jax.tree.map(np.testing.assert_array_equal, here, there)


def test_moving_a_tile_by_whole_blocks_changes_nothing(home):
    cloud, run = village(7), pb_jax.load(home / "run")
    cloud = PointCloud(cloud.xyz + 2**23 - 2**23, cloud.fields)  # rounded, so that moving it loses no digit
    here, block = pb_jax.predict(run, cloud), BLOCK_CELLS * run.settings.data.grid

    def moved(*blocks):
        return pb_jax.predict(run, PointCloud(cloud.xyz + block * np.array(blocks), cloud.fields))

    jax.tree.map(partial(np.testing.assert_allclose, atol=1e-5), moved(40_000, -400_000, 0), here)
    np.testing.assert_array_equal(moved(40_001, 3, 125).labels, here.labels)  # float32 rounds these another way
    assert (moved(0.51, 0.27, 0.4).labels == here.labels).mean() > 0.97


def test_the_points_of_a_cell_get_answers_of_their_own(home):
    cloud, run = village(7, 20_000), pb_jax.load(home / "run")
    grid = run.settings.data.grid
    cloud = part(cloud, (cloud.xyz % grid > 0.005).all(axis=1) & (-cloud.xyz % grid > 0.005).all(axis=1))  # off faces
    _, first, cell = np.unique(cloud.xyz // grid, axis=0, return_index=True, return_inverse=True)

    def varying(prediction):
        return [bool((values != values[first[cell]]).any()) for values in prediction]

    assert varying(pb_jax.predict(run, cloud)) == [True] * 4
    assert varying(pb_jax.predict(changed(run, {"predict.refine_below": 0}), cloud)) == [False, False, True, True]


def test_other_tiles_and_other_files_give_the_same_labels(home, tmp_path):
    cloud, run = village(7, 50_000, 90.0), pb_jax.load(home / "run")
    whole, shown = pb_jax.predict(run, cloud).labels, []
    with labelled(changed(run, {"predict.max_points": 8192}), array_source(cloud), Request(), None, shown.append) as (
        fields_of,
        _,
    ):
        assert len(shown) > 3 and (fields_of(slice(0, len(cloud)))["label"] != whole).mean() < 0.005

    quarter = (cloud.xyz[:, :2] > [22, 65]) @ [1, 2]  # through the house and the tree
    for number in range(4):
        pb_jax.write_cloud(tmp_path / f"tiles/{number}.ply", part(cloud, quarter == number))
    written = pb_jax.predict_files(run, tmp_path / "tiles", tmp_path / "out")
    assert (np.concatenate(list(map(labels_in, written))) != whole[np.argsort(quarter, kind="stable")]).mean() < 0.005


LINE = np.arange(200)[:, None] * 0.1
ODD_CLOUDS = {
    "one point": [[3, 4, 5]],
    "two points": [[3, 4, 5], [-3, 4, 5]],
    "ten points": village(0, 10).xyz,
    "one spot": np.ones((5000, 3)),
    "a line": LINE * [1, 0, 0],
    "a pole": LINE * [0, 0, 100],
    "scattered": np.random.default_rng(0).uniform(0, 1e5, (20, 3)),
}


@pytest.mark.parametrize("xyz", ODD_CLOUDS.values(), ids=ODD_CLOUDS)
def test_every_point_of_an_odd_cloud_gets_an_answer(home, xyz):
    found = pb_jax.predict(home / "run", np.array(xyz, float), votes=2, probabilities=True)
    assert len(found.labels) == len(xyz) and set(found.labels) <= {2, 5, 6}
    np.testing.assert_allclose(found.probabilities.sum(axis=1), 1, atol=1e-5)
    assert np.isfinite(found.boundary).all() and np.isfinite(found.direction).all()


def test_clusters_far_apart_are_labelled_as_each_is_alone(home):
    cloud, run = village(7), pb_jax.load(home / "run")
    both = part(cloud, np.r_[: len(cloud), : len(cloud)])
    both.xyz[len(cloud) :, 0] += 1024 * BLOCK_CELLS * run.settings.data.grid
    np.testing.assert_array_equal(pb_jax.predict(run, both).labels, np.tile(pb_jax.predict(run, cloud).labels, 2))


def test_votes_are_averaged_as_probabilities_or_as_logits(home):
    cloud, run = village(7), changed(pb_jax.load(home / "run"), {"predict.views": ((0, 1), (90, 1))})
    first, mean = (pb_jax.predict(run, cloud, votes=votes, probabilities=True, features=True) for votes in (1, 2))
    assert mean.features.shape == first.features.shape == (len(cloud), 32)
    turned = PointCloud(cloud.xyz @ view_matrix(90, 1).T, cloud.fields)
    second = pb_jax.predict(run, turned).direction @ view_matrix(90, 1)
    expected = map_directions(first.direction + second, np.eye(3))
    assert np.median((mean.direction * expected).sum(axis=1)) > 0.99
    product = first.probabilities * np.maximum(2 * mean.probabilities - first.probabilities, 0)
    found = pb_jax.predict(changed(run, {"predict.average": "logits"}), cloud, votes=2, probabilities=True)
    np.testing.assert_allclose(found.probabilities, product**0.5 / (product**0.5).sum(1, keepdims=True), atol=2e-3)


def test_a_moved_run_labels_a_folder(home, tmp_path):
    shutil.copytree(home / "run", tmp_path / "moved")
    written = pb_jax.predict_files(tmp_path / "moved", home / "train", tmp_path / "out")
    assert written == [tmp_path / "out/a.LAZ", tmp_path / "out/more/b.ply"]
    expected = pb_jax.predict(home / "run", home / "train/more/b.ply").labels
    np.testing.assert_array_equal(pb_jax.read_cloud(written[1]).fields["label"], expected)


def part(cloud, rows):
    return PointCloud(cloud.xyz[rows], {name: values[rows] for name, values in cloud.fields.items()})


def changed(run, changes):
    return replace(run, experiment=run.experiment.updated(changes))


def labels_in(path):
    return pb_jax.read_cloud(path).fields["label"]


@pytest.fixture(params=["raw points", "cells"])
def either_run(request, home):
    return pb_jax.load(ON_CELLS if request.param == "cells" else home / "run")


@pytest.mark.parametrize("stray", [[-1e6, -0.37, -0.2], [15, 15, 1e6], [3, 1e4, 0]])
def test_a_stray_point_changes_no_other_prediction(either_run, stray):
    cloud, run = village(7), either_run
    cloud.fields["intensity"][:] = 500  # or else one more point could move its quartiles
    spoilt = part(cloud, np.r_[0, : len(cloud)])
    spoilt.xyz[0] = stray
    for plain, found in zip(pb_jax.predict(run, cloud, votes=2), pb_jax.predict(run, spoilt, votes=2), strict=True):
        np.testing.assert_allclose(found[1:], plain, atol=1e-5)


def test_a_cloud_on_disk_gives_what_one_in_memory_gives(either_run, monkeypatch):
    cloud = village(7)
    monkeypatch.setattr("pb_jax.io.cloud.CHUNK_POINTS", 1000)
    expected = pb_jax.predict(either_run, cloud)
    monkeypatch.setattr("pb_jax.system.mapped.WINDOW_BYTES", 4096)
    monkeypatch.setattr("pb_jax.scenes.blocks.MEMORY_BYTES", 50_000)
    jax.tree.map(np.testing.assert_array_equal, pb_jax.predict(either_run, cloud), expected)


def test_a_cloud_that_fits_in_memory_makes_no_scratch_file(home, tmp_path, monkeypatch):
    run, made, real = pb_jax.load(home / "run"), [], tempfile.TemporaryFile
    monkeypatch.setenv("PB_JAX_CACHE", str(tmp_path))
    assert cache_dir() == tmp_path  # which tries to write there, once
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda *given, **named: made.append(1) or real(*given, **named))
    with labelled(run, file_source(home / "val.laz"), Request(extras=True)):
        assert not made and not list(tmp_path.iterdir())
    monkeypatch.setattr("pb_jax.scenes.blocks.MEMORY_BYTES", 50_000)
    pb_jax.predict(run, home / "val.laz")
    assert made


def test_adjoining_files_are_labelled_as_one_and_overlapping_ones_apart(either_run, tmp_path):
    cloud, run = village(7), either_run
    cloud.fields["intensity"][:] = 500  # each file is scaled by its own intensity, which would blur the match
    west = cloud.xyz[:, 0] < 8  # through the house
    for name, rows in {"a": west, "b": ~west}.items():
        pb_jax.write_cloud(tmp_path / f"tiles/{name}.laz", part(cloud, rows))

    def confidence(*data, **options):
        written = pb_jax.predict_files(run, data, tmp_path / "out", extras=True, **options)
        return pb_jax.read_cloud(next(path for path in written if path.name == "a.laz")).fields["confidence"]

    whole, alone = pb_jax.predict(run, cloud).confidence[west], confidence(tmp_path / "tiles", context=False)
    assert np.abs(confidence(tmp_path / "tiles") - whole).max() < 1e-3 < 1e-2 < np.abs(alone - whole).max()
    pb_jax.write_cloud(tmp_path / "tiles/scan.laz", village(8))
    np.testing.assert_array_equal(confidence(tmp_path / "tiles"), alone)


def test_a_rerun_skips_only_what_would_come_out_the_same(home, tmp_path, capsys):
    run, out = pb_jax.load(home / "run"), tmp_path / "labelled"  # inside the input folder

    def write_tile(name, x, seed=0):
        cloud = village(seed, 700, 10.0)
        pb_jax.write_cloud(tmp_path / f"{name}.laz", PointCloud(cloud.xyz + np.array([x, 0, 0]), cloud.fields))

    def written(run=run, **options):
        capsys.readouterr()
        assert len(pb_jax.predict_files(run, tmp_path, out, **options)) == 3
        return "".join(re.findall(r"Wrote \S+(\w)\.laz", capsys.readouterr().err))

    for name, x in {"a": 0, "b": 10, "c": 500}.items():
        write_tile(name, x)
    assert written() == "abc" and written() == ""
    write_tile("a", 0, seed=1)
    assert written() == "ab"  # b sees its margin
    (out / "c.laz").unlink()
    assert written() == "c"
    assert written(keep_codes=[9]) == "abc" and written(keep_codes=[9], votes=2) == "abc" and written() == "abc"
    assert written(replace(run, variables=jax.tree.map(lambda weights: weights * 1.01, run.variables))) == "abc"

    def skipped():
        pb_jax.predict_files(run, tmp_path / "c.laz", out)
        return "Skipped" in capsys.readouterr().err

    assert not skipped() and skipped()


def test_a_folder_job_goes_on_after_bad_files_and_then_fails(home, bad, tmp_path, command):
    files = [bad / "cut.laz", bad / "empty.laz", bad / "nan.ply", bad / "unclassified.las", bad / "bare.ply"]
    status, _, messages = command("predict", home / "run", *files, "--out", tmp_path)
    written = {path.name for path in tmp_path.glob("[!.]*")}
    assert status == 1 and written == {"bare.ply", "unclassified.las", "summary.csv", "summary.png"}
    assert "cut off" in messages and "the file is empty" in messages and "non-finite" in messages
    assert "file 2 of 2, ETA" in messages
    assert messages.splitlines()[-1] == f"error: 3 of 5 files could not be labelled: {', '.join(map(str, files[:3]))}"


def test_a_full_disk_stops_a_folder_job_at_once(home, tmp_path, command, monkeypatch):
    def full(*arguments, **options):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("pb_jax.scenes.blocks.MEMORY_BYTES", 50_000)
    monkeypatch.setattr("pb_jax.system.mapped._reserve", full)
    monkeypatch.setattr("pb_jax.system.mapped.WINDOW_BYTES", 4096)
    status, _, messages = command("predict", home / "run", home / "train", "--out", tmp_path)
    assert status == 1 and messages.count("error: ") == 1 and "No space left" in messages


def test_a_new_field_and_kept_codes(home, tmp_path, command):
    truth, predicted = labels_in(home / "val.laz"), pb_jax.predict(home / "run", home / "val.laz").labels
    line = "predict", home / "run", home / "val.laz", "--out", tmp_path / "out.laz"
    assert command(*line, "--field", "guess")[0] == 0
    np.testing.assert_array_equal(laspy.read(tmp_path / "out.laz").guess, predicted)
    np.testing.assert_array_equal(labels_in(tmp_path / "out.laz"), truth)
    assert command(*line, "--keep-codes", "9,3")[0] == 0
    np.testing.assert_array_equal(labels_in(tmp_path / "out.laz"), np.where(np.isin(truth, [9, 3]), truth, predicted))


def test_columns_reach_every_reader_and_never_meet_a_stale_scene(home, tmp_path, command):
    cloud, path = village(2), tmp_path / "cloud.txt"
    label = cloud.fields["label"]
    np.savetxt(path, np.column_stack([label, cloud.fields["intensity"], cloud.xyz, 0 * label + 6]), "%g")
    columns = "--columns", "label,intensity,x,y,z,other"
    assert json.loads(command("inspect", path, "--json", *columns)[1])["classes"]["9"] == (label == 9).sum()
    assert json.loads(command("evaluate", home / "run", path, "--json", *columns)[1])["oa"] > 90
    swapped = "--columns", "other,intensity,x,y,z,label"
    assert json.loads(command("evaluate", home / "run", path, "--json", *swapped)[1])["oa"] < 30
    assert command("prepare", path, "--out", tmp_path / "prepared", *columns)[0] == 0
    assert command("predict", home / "run", path, "--out", tmp_path / "out.laz", *columns)[0] == 0
    expected = pb_jax.predict(home / "run", path, columns=columns[1].split(",")).labels
    np.testing.assert_array_equal(labels_in(tmp_path / "out.laz"), expected)


def test_train_hands_on_its_options(home, command, monkeypatch):
    calls = []
    monkeypatch.setattr(pb_jax, "train", lambda data, out, **options: calls.append(options), raising=False)
    command("train", home / "train", "--out", "unused", "--backbone", "pointnet2", "--init-from", home / "run")
    assert calls[0]["backbone"] == "pointnet2" and calls[0]["init_from"] == home / "run"


def test_only_unlike_data_draw_a_warning(home, capsys):
    cloud, run = village(7, 1500, 15.0), pb_jax.load(home / "run")
    pb_jax.predict(run, cloud)
    assert "unlike" not in capsys.readouterr().err
    pb_jax.predict(run, PointCloud(cloud.xyz * 10, cloud.fields))  # sparser than even the thinned crops
    assert "unlike the training data" in capsys.readouterr().err


def test_an_interrupted_run_resumes_to_the_same_weights(home, tmp_path, monkeypatch):
    def interrupted(state, batches, moments, *rest):
        if moments[0].step == 57:
            os.kill(os.getpid(), signal.SIGINT)
        return run_steps(state, batches, moments, *rest)

    monkeypatch.setattr(loop, "run_steps", interrupted)
    with pytest.raises(KeyboardInterrupt):
        train(home, tmp_path / "run")
    assert pb_jax.load(tmp_path / "run").step == 58
    jax.tree.map(
        np.testing.assert_array_equal, train(home, tmp_path / "run").variables, pb_jax.load(home / "run").variables
    )


def test_a_non_finite_loss_stops_the_run_and_keeps_the_last_checkpoint(home, tmp_path, monkeypatch):
    def spoilt(state, batches, moments, *rest):
        moments = [one._replace(learning_rate=np.float32("nan")) if one.step == 50 else one for one in moments]
        return run_steps(state, batches, moments, *rest)

    monkeypatch.setattr(loop, "run_steps", spoilt)
    with pytest.raises(InputError, match="not finite") as error:
        train(home, tmp_path / "run")
    assert "neighbor_max" not in str(error.value)  # which is advice for a backbone of one's own
    assert pb_jax.load(tmp_path / "run").step == 40


def test_a_run_folder_is_never_overwritten(home):
    with pytest.raises(InputError, match=r"train\.seed is 0, not 1"):
        train(home, home / "run", seed=1)
    with pytest.raises(InputError, match="not a run folder"):
        train(home, home / "train")
    with FileLock(home / "run/.lock"), pytest.raises(InputError, match="another process"):
        train(home, home / "run")
    assert train(home, home / "run").step == STEPS


def test_codes_become_classes_and_validation_files_stay_out_of_training(home, tmp_path, command):
    data = [home / "train", home / "val.laz", "--val", home / "val.laz"]
    status, _, messages = command("train", *data, "--out", tmp_path / "run", "--minutes", 0.01, *sets(TINY))
    assert status == 0 and "Device: cpu" in messages and "Training data: 2 cloud(s)" in messages
    assert "too few steps" in messages
    found = json.loads(command("inspect", tmp_path / "run", "--json")[1])
    assert found["settings"]["data"]["classes"] == ["2=2", "3=3", "5=5", "6=6", "9=9"]
    params = pb_jax.load(tmp_path / "run").variables["params"]
    assert found["parameters"] == sum(leaf.size for leaf in jax.tree.leaves(params))


def test_inspect_describes_a_cloud(home, command):
    found = json.loads(command("inspect", home / "val.laz", "--json")[1])
    assert found["points"] == sum(found["classes"].values()) == 6000 and "intensity" in found["fields"]
    assert found["proposed"]["data.grid"] > found["spacing"] > 0.3
    assert "points: 6000" in command("inspect", home / "val.laz")[1]


@pytest.fixture(scope="module")
def bad(home):
    folder, cloud = home / "bad", village()
    pb_jax.write_cloud(folder / "bare.ply", PointCloud(cloud.xyz))
    pb_jax.write_cloud(folder / "unclassified.las", PointCloud(cloud.xyz, {"intensity": cloud.fields["intensity"]}))
    (folder / "empty.laz").touch()
    (folder / "cut.laz").write_bytes((home / "val.laz").read_bytes()[:9000])
    header = "ply\nformat ascii 1.0\nelement vertex 1\n" + "".join(f"property float {a}\n" for a in "xyz")
    (folder / "nan.ply").write_text(header + "end_header\n0 nan 0\n")
    (folder / "typo.py").write_text("import pb_jax\ndef get_config():\n    pb_jax.default_config().model.widht = 8\n")
    shutil.copytree(home / "run", folder / "damaged")
    for path in (folder / f"damaged/checkpoints/{STEPS}/variables").rglob("*"):
        if path.is_file():
            path.write_bytes(b"")
    return folder


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("predict ../run missing.laz --out OUT.laz", "missing.laz"),
        ("predict ../run empty.laz --out OUT.laz", "empty.laz: the file is empty"),
        ("predict ../run cut.laz --out OUT.laz", "cut off"),
        ("predict ../run nan.ply --out OUT.ply", "finite"),
        ("train ../train --out OUT --set augment.drop=colour", "augment.drop names 'colour'"),
        ("train ../train --out OUT --set model.stem=5", "edgemax has no use for model.stem"),
        ("train ../train --out OUT --backbone ptv2 --set batch.whole=0.9", "ptv2 has no use for batch.whole"),
        ("train ../train --out OUT --set data.features=one,nir", "the model needs nir"),
        ("train ../train --out OUT --backbone nowhere:Mine", "cannot be imported"),
        ("export ../run --out ../val.laz --overwrite", "already exists"),
        ("predict ../run ../val.laz --out ../val.laz", "input"),
        ("predict ../run ../train --out ../train", "never overwritten"),
        ("predict ../run ../train --out OUT.laz", "name a folder"),
        ("predict ../run ../val.laz --out OUT.laz --keep-codes noise", "whole numbers"),
        ("predict ../run ../val.laz --out OUT.laz --field intensity", "new field"),
        ("predict . ../val.laz --out OUT.laz", "not a run folder"),
        ("predict damaged ../val.laz --out OUT.laz", "damaged checkpoint"),
        ("evaluate ../run unclassified.las", "unclassified.las: no labels"),
        ("train bare.ply --out OUT", "bare.ply: has no labels"),
        ("train unclassified.las --out OUT", "unclassified.las: has no labels"),
        ("train ../train --out OUT --class a=40 --class b=41", "no labels of any class"),
        ("train ../train --out OUT --set model.widht=8", "did you mean model.width"),
        ("train ../train --out OUT --set model.width=wide", "model.width cannot be 'wide'"),
        ("train ../train --out OUT --set model.guided_levels=4", "the coarsest level"),
        ("train ../train --out OUT --config typo.py", "typo.py"),
        ("train ../train --out OUT --backbone pointnet", "model.backbone cannot be 'pointnet'"),
        ("train ../train --out OUT --steps 0", "train.steps"),
    ],
)
def test_bad_input_gives_one_message_and_no_output(bad, command, monkeypatch, line, cause):
    monkeypatch.chdir(bad)
    before = {path: path.stat().st_mtime_ns for path in bad.parent.rglob("*") if path.is_file()}
    status, output, messages = command(*line.split())
    last = messages.splitlines()[-1]
    assert status == 1 and not output and last.startswith("error: ") and cause in last
    assert {path: path.stat().st_mtime_ns for path in bad.parent.rglob("*") if path.is_file()} == before
    assert not list(bad.glob("OUT*"))


def test_help_does_not_import_jax():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "pb_jax", "--help"], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0 and "predict" in done.stdout and "typer" in imported
    assert not imported & {"jax", "numba"}
