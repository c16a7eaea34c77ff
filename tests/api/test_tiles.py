"""A point's label does not depend on where its cloud lies, or on how that is cut and stored."""

import tempfile
from functools import partial

import jax
import numpy as np
import pytest

import pb_jax
from pb_jax import PointCloud
from pb_jax.api.predicting import Request, labelled
from pb_jax.io import array_source, file_source
from pb_jax.scenes.scene import BLOCK_CELLS
from pb_jax.system.resources import cache_dir
from tests.api.job import ON_CELLS, changed, labels_in, part
from tests.helpers import village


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
    cloud.xyz[::3, 2] += (
        np.random.default_rng(0).uniform(0, 1, len(cloud.xyz[::3])) ** 2 * 3
    )  # so classes meet in cells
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
    assert np.abs(confidence(tmp_path / "tiles") - whole).max() < 1e-4 < 1e-3 < np.abs(alone - whole).max()
    pb_jax.write_cloud(tmp_path / "tiles/scan.laz", village(8))
    np.testing.assert_array_equal(confidence(tmp_path / "tiles"), alone)
