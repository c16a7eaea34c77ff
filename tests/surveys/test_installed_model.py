"""The model that ships as `airborne`, on generated scenes."""

import shutil
import zipfile
from configparser import ConfigParser
from pathlib import Path

import numpy as np
import pytest

import pb_jax
from pb_jax import InputError, PointCloud, read_cloud, weights, write_cloud
from pb_jax.api.planning.run_plan import plan_run
from pb_jax.datasets.synthetic import make_room
from pb_jax.io import array_source
from pb_jax.models.experiment import NO_CUSTOM
from pb_jax.runs.profile import differences
from pb_jax.scenes.blocks import BlockCloud
from pb_jax.scenes.prepare import Tally, read_records
from tests.helpers import ROOT, village

FOOT = 0.3048


def terrain(xyz):
    return 300 + 0.25 * xyz[:, 0]


@pytest.fixture(scope="module")
def model():
    return pb_jax.load("airborne")


@pytest.fixture(scope="module")
def hillside():
    """The village on a slope, with ground under its tree and an outlier far above and below. Only x, y and z."""
    cloud = village(points=9000, side=40.0)
    xyz, truth = cloud.xyz, cloud.fields["label"]
    tree = np.flatnonzero(np.isin(truth, (3, 5)))
    xyz[tree, 2], truth[tree] = np.random.default_rng(1).uniform(0.3, 9, len(tree)), 5
    xyz[tree[::3], 2], truth[tree[::3]], truth[truth == 9] = 0, 2, 2
    xyz[:2], truth[:2] = [[30, 8, -25], [8, 30, 70]], [7, 18]
    xyz[:, 2] += terrain(xyz)
    return xyz.round(2), truth


def test_it_labels_bare_coordinates_without_a_warning(model, hillside, capsys):
    xyz, truth = hillside
    found, height = pb_jax.predict(model, xyz), xyz[:, 2] - terrain(xyz)
    assert "warning" not in capsys.readouterr().err
    for code in (2, 6):
        assert (found.labels[truth == code] == code).mean() > 0.9
    assert (found.labels[(truth == 5) & (height > 2.5)] == 5).mean() > 0.9
    assert found.labels[:2].tolist() == [7, 18]
    assert np.quantile(abs(found.height_above_ground - height), 0.95) < 0.2


@pytest.mark.parametrize(("density", "height"), [(0.2, 0), (0.2, 45), (150, 0), (None, None)])
def test_a_room_is_unlike_its_training_data_but_no_airborne_scan_is(model, density, height):
    if density:
        side = np.sqrt(20_000 / density)
        cloud = PointCloud(np.random.default_rng(0).uniform(0, [side, side, height], (20_000, 3)))
    else:
        cloud = make_room(0)
    features, tally = model.experiment.pipeline.features, Tally()
    names = features.preparation(labelled=False).fields
    chunks = read_records(array_source(cloud), names, tally=tally)
    blocks = BlockCloud("cloud", chunks, names, model.settings.data.grid, tally)
    assert bool(differences(model.profile, blocks, features)) == (density is None)


def test_vegetation_is_split_at_heights_in_metres(model, hillside, tmp_path, command):
    xyz, truth = hillside
    write_cloud(feet := tmp_path / "feet.ply", PointCloud(xyz / FOOT))
    options = "--units", "ft", "--extras", "--vegetation-heights", "3,6"
    assert command("predict", "airborne", feet, "--out", tmp_path / "out.ply", *options)[0] == 0
    fields = read_cloud(tmp_path / "out.ply").fields
    labels, height = fields["label"], fields["height_above_ground"]
    green = np.isin(labels, (3, 4, 5))
    assert set(labels[green]) == {3, 4, 5} and (labels == 3 + np.digitize(height, (3, 6)))[green].all()
    assert np.median(height[truth == 6]) == pytest.approx(4, abs=0.2)
    assert pb_jax.evaluate(model, (xyz, np.where(truth == 5, 4, truth)))["iou"]["vegetation"] > 80


@pytest.mark.parametrize("heights", ["2,1", "1", "a,b", "1,nan", (-1, 2), 3])
def test_bad_heights_are_refused(model, heights):
    with pytest.raises(InputError, match="two rising heights"):
        pb_jax.predict(model, np.zeros((9, 3)), vegetation_heights=heights)


def test_heights_are_refused_for_a_model_that_would_ignore_them(run):
    with pytest.raises(InputError, match="needs a model that splits vegetation"):
        pb_jax.predict(run, np.zeros((9, 3)), vegetation_heights=(1, 2))


def test_only_flagged_noise_in_the_input_has_any_influence(model, hillside, tmp_path):
    xyz, _ = hillside
    codes = np.resize([0, 1, 2, 3, 5, 6, 6, 7, 2, 18], len(xyz))
    flagged, path = np.isin(codes, (7, 18)), tmp_path / "a.las"
    write_cloud(path, PointCloud(xyz, {"label": codes}))
    xyz = read_cloud(path).xyz

    def labels(name, **options):
        return read_cloud(pb_jax.predict_files(model, path, tmp_path / name, **options)[0]).fields["label"]

    kept = labels("kept.las")
    assert (kept == codes)[flagged].all() and (kept[~flagged] == pb_jax.predict(model, xyz[~flagged]).labels).all()
    assert (labels("anew.las", keep_codes="none") == pb_jax.predict(model, xyz).labels).all()


@pytest.mark.parametrize("buffer", [0, 6])
def test_cutting_a_cloud_into_tiles_changes_next_to_nothing(model, hillside, tmp_path, buffer):
    xyz, _ = hillside
    whole, parts = pb_jax.predict(model, xyz), []
    for x, y in ((-1, -1), (-1, 1), (1, -1), (1, 1)):  # through the house
        parts.append(((xyz[:, :2] - 11.005) * [[x, y]] > -buffer).all(axis=1))
        write_cloud(tmp_path / f"tiles/{len(parts)}.ply", PointCloud(xyz[parts[-1]]))
    copies = pb_jax.predict_files(model, tmp_path / "tiles", tmp_path / "out", extras=True)
    for copy, rows in zip(copies, parts, strict=True):
        fields = read_cloud(copy).fields
        assert (fields["label"] != whole.labels[rows]).mean() < 0.005
        assert np.quantile(abs(fields["height_above_ground"] - whole.height_above_ground[rows]), 0.99) < 0.15


def test_the_name_serves_everywhere_until_a_run_or_file_here_has_it(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_cloud("airborne/a.ply", village(points=50))
    assert pb_jax.load(Path("airborne")).folder == weights.FILE
    assert pb_jax.inspect("airborne")["settings"]["predict"]["asprs"] and pb_jax.inspect("./airborne")["points"] == 50
    plan = plan_run(None, {}, NO_CUSTOM, init_from="airborne")
    assert plan.source.folder == weights.FILE and plan.origin.is_at(weights.FILE) and plan.draft.flat()["predict.asprs"]
    assert pb_jax.load(pb_jax.export("airborne", "copy.pbjax")).classes.names[1] == "ground"
    shutil.copytree(run.folder, "airborne", dirs_exist_ok=True)
    assert pb_jax.load("airborne").classes == run.classes
    shutil.rmtree("airborne")
    assert pb_jax.load(pb_jax.export(run, "airborne")).classes == run.classes


def test_the_file_is_small_is_packaged_and_names_no_path():
    setup = ConfigParser()
    setup.read(ROOT / "setup.cfg")
    assert weights.FILE.match(setup["options.package_data"]["pb_jax.weights"]) and weights.FILE.stat().st_size <= 5e6
    with zipfile.ZipFile(weights.FILE) as archive:
        assert b"/" not in archive.read("model.json.npy")


@pytest.mark.slow
def test_fine_tuning_on_a_tile_without_buildings_keeps_them(model, hillside, tmp_path):
    xyz, truth = hillside
    unbuilt = np.isin(truth, (2, 5))
    tuned = pb_jax.train((xyz[unbuilt], truth[unbuilt]), tmp_path / "tuned", init_from=model, steps=30)
    assert tuned.settings.augment == model.settings.augment
    assert (pb_jax.predict(tuned, xyz).labels[truth == 6] == 6).mean() > 0.9
