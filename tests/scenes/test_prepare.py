import os
import sys

import numpy as np
import psutil
import pytest
from scipy.spatial import cKDTree

from pb_jax.api.planning.settling import proposed_settings
from pb_jax.config.classes import ClassTable
from pb_jax.data.builtin_features import colours
from pb_jax.errors import InputError
from pb_jax.io import COLOUR, PointCloud, array_source, file_source, write_cloud
from pb_jax.scenes import prepare, store
from pb_jax.scenes.measure import measure
from pb_jax.scenes.scene import Scene
from pb_jax.system import mapped
from pb_jax.system.parallel import ordered_map
from tests.helpers import preparation_of, scene_of, village, village_experiment


def at_raw_points(scene):
    return scene.cells[scene.raw(slice(None))["cell"]]


def test_every_raw_point_maps_to_the_cell_around_it(tmp_path):
    cloud = village()
    scene = scene_of(cloud, village_experiment(), tmp_path / "scene")
    assert len(scene) < scene.points == len(cloud)
    assert np.abs(at_raw_points(scene)["point"] + scene.origin - cloud.xyz).max() <= 0.5
    expected = np.select([cloud.fields["label"] == code for code in (2, 6, 5, 3)], [0, 1, 2, 2], -1)
    np.testing.assert_array_equal(scene.raw(slice(None))["label"], expected)


@pytest.mark.parametrize("boundary_on", ["grid", "raw"])
def test_tiles_give_what_one_piece_gives(tmp_path, monkeypatch, boundary_on):
    cloud = village(points=20_000, side=50)
    cloud = PointCloud(cloud.xyz + np.random.default_rng(0).normal(0, 1e-3, cloud.xyz.shape), cloud.fields)
    experiment = village_experiment(data__boundary_on=boundary_on)
    whole = scene_of(cloud, experiment, tmp_path / "whole")
    sizes, prepare_tile = [], prepare._prepare_tile
    monkeypatch.setattr(prepare, "_prepare_tile", lambda *a: sizes.append(len(a[0])) or prepare_tile(*a))
    monkeypatch.setattr(prepare, "TILE_POINTS", 2500)
    monkeypatch.setattr("pb_jax.io.cloud.CHUNK_POINTS", 3000)
    tiled = scene_of(cloud, experiment, tmp_path / "tiled")
    assert len(sizes) >= 8 and max(sizes) < len(cloud) / 2 and len(tiled) == len(whole)
    a, b = at_raw_points(whole), at_raw_points(tiled)
    for name in ("point", "fields", "label", "boundary", "normal"):
        np.testing.assert_allclose(a[name], b[name], atol=1e-5)
    near = cKDTree(a["point"][a["boundary"]]).query(a["point"])[0] < 6  # a tile sees 8 m past its edge
    np.testing.assert_allclose(a["direction"][near], b["direction"][near], atol=1e-5)
    for shape, axes, norm in (("sphere", 3, 2), ("cylinder", 2, 2), ("column", 2, np.inf)):
        inside = np.linalg.norm((tiled.cells["point"] - [20, 30, 1])[:, :axes], norm, axis=1) <= 11
        assert sorted(tiled.within(np.array([20, 30, 1]), 11, shape)[0]) == np.flatnonzero(inside).tolist()


def test_a_cell_takes_its_direction_from_a_point_of_its_own_class(tmp_path):
    # The point nearest the first cell's barycentre is of the other class, and points the other way.
    x, labels = np.array([0, 0.01, 0.2, 0.45, 0.49, 0.6, 0.7]), np.array([2, 2, 6, 2, 2, 2, 2])
    cloud = PointCloud(np.column_stack([x, 0 * x, 0 * x]), {"label": labels})
    experiment = village_experiment(data__boundary_on="raw", data__features="one")
    first = scene_of(cloud, experiment, tmp_path / "scene").cells[0]
    assert first["boundary"] and first["label"] == 0 and first["direction"].tolist() == [-1, 0, 0]


def test_a_far_origin_or_a_stray_point_costs_no_precision(tmp_path):
    cloud, experiment = village(), village_experiment()
    here = scene_of(cloud, experiment, tmp_path / "here")
    there = scene_of(PointCloud(cloud.xyz + np.array([5e5, 5e6, 1500]), cloud.fields), experiment, tmp_path / "there")
    np.testing.assert_array_equal(here.cells, there.cells)
    fields = {name: np.r_[values[:1], values] for name, values in cloud.fields.items()}
    spoilt = PointCloud(np.vstack([[-1e8, -1e8, -0.3], cloud.xyz]), fields)  # so far that block keys wrap
    stray = scene_of(spoilt, experiment, tmp_path / "stray")
    assert np.abs(at_raw_points(stray)["point"] + stray.origin - spoilt.xyz).max() <= 0.5
    np.testing.assert_array_equal(stray.cells[:-1], here.cells)
    assert stray.within(stray.cells["point"][-1], 6, "cylinder")[0].tolist() == [len(here)]


def test_many_scenes_keep_few_files_open(tmp_path, monkeypatch):
    monkeypatch.setattr("pb_jax.scenes.scene.MAX_OPEN_SCENES", 5)
    monkeypatch.setattr(mapped, "WINDOW_BYTES", 4096)
    first, centre = scene_of(village(points=300), village_experiment(), tmp_path / "scene"), np.array([9, 9, 0])
    expected, before = first.cells[first.within(centre, 6, "sphere")[0]], len(psutil.Process().open_files())
    scenes = [Scene(first.folder, str(number)) for number in range(300)]
    for found in ordered_map(lambda one: one.cells[one.within(centre, 6, "sphere")[0]], scenes * 2, 4):
        np.testing.assert_array_equal(found, expected)
    assert len(psutil.Process().open_files()) <= before + 5
    scenes.clear()
    assert len(psutil.Process().open_files()) <= before


@pytest.mark.skipif(sys.platform != "linux", reason="reads the process's maps from /proc")
def test_scattered_use_of_a_map_leaves_nothing_resident(tmp_path, monkeypatch):
    monkeypatch.setattr(mapped, "WINDOW_BYTES", 1 << 18)
    array, rows = mapped.new_file(tmp_path / "a.npy", (1 << 20,), np.int32), np.arange(1 << 20)[::-301]

    def resident():
        return sum(one.rss for one in psutil.Process().memory_maps() if one.path == str(tmp_path / "a.npy"))

    mapped.scatter(array, rows, rows)
    np.testing.assert_array_equal(mapped.gather(array, rows), rows)
    assert resident() == 0 and array.sum() == rows.sum() and resident() >= array.nbytes


def test_the_cache_follows_content_and_settings(tmp_path, monkeypatch):
    path, root, written = tmp_path / "tile.ply", tmp_path / "cache", []
    monkeypatch.setattr(store, "write_scene", lambda *a: written.append(prepare.write_scene(*a)))

    def key(**changes):
        preparation = preparation_of(village_experiment(**changes))
        return store.prepare_scenes([file_source(path)], preparation, root)[0].folder.name

    write_cloud(path, village(0))
    first, before = key(), path.stat()
    assert key() == first and len(written) == 1
    assert key(data__grid=0.6) != first
    write_cloud(path, village(1))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size and key() != first


def coloured(scale):
    cloud = village()
    values = np.arange(len(cloud)) % 256 * scale
    return PointCloud(cloud.xyz, dict(cloud.fields) | dict.fromkeys(COLOUR, values))


def test_colour_depth_changes_nothing_and_black_is_no_colour(tmp_path):
    experiment = village_experiment(data__features="rgb")
    scenes = [scene_of(coloured(scale), experiment, tmp_path / str(scale)) for scale in (1, 257, 1 / 255, 0)]
    for scene in scenes[1:3]:
        np.testing.assert_allclose(colours(scene, scene.cells), colours(scenes[0], scenes[0].cells), atol=1e-6)
    with pytest.raises(InputError, match="no values for red, green, blue"):
        experiment.pipeline.features.check(scenes[3], experiment.updated({"augment.drop": ()}).settings)
    clouds = [measure(array_source(coloured(scale))) for scale in (1, 0)]
    assert proposed_settings(clouds[:1])["data.features"] == ("elevation", "climb", "rgb", "intensity")
    assert proposed_settings(clouds, raw_points=False)["data.features"] == ("one", "elevation", "shape", "intensity")


def test_spacing_does_not_depend_on_chunks(monkeypatch):
    monkeypatch.setattr("pb_jax.io.cloud.CHUNK_POINTS", 700)
    assert measure(array_source(village())).spacing == pytest.approx(30 / np.sqrt(6000), rel=0.1)


def test_a_gap_in_a_field_takes_the_median(tmp_path):
    cloud = village()
    gappy = PointCloud(cloud.xyz, dict(cloud.fields) | {"intensity": np.r_[np.nan, np.inf, np.full(len(cloud) - 2, 7)]})
    scene = scene_of(gappy, village_experiment(), tmp_path / "scene")
    assert scene.gaps == {"intensity": 2} and (scene.field(scene.cells, "intensity") == 7).all()


def test_missed_rays_at_the_origin_leave_the_spacing_alone():
    cloud = village()
    rays = PointCloud(np.random.default_rng(0).permutation(np.vstack([cloud.xyz + 50, np.zeros((9000, 3))])))
    assert measure(array_source(rays)).spacing == pytest.approx(measure(array_source(cloud)).spacing, rel=0.05)


def test_classes_are_read_as_people_type_them():
    table = ClassTable.parse([" low veg = 3, 4 ,", "ground=2"])
    assert table == ClassTable(("low veg", "ground"), ((3, 4), (2,)))
    assert table.indices(np.array([4, 2, 65, 0], np.uint8)).tolist() == [0, 1, -1, -1]
    for entries, cause in ((["a=1", "b=1"], "code 1"), (["a=1", "a=2"], "name 'a'"), (["a"], "NAME=CODE")):
        with pytest.raises(InputError, match=cause):
            ClassTable.parse(entries)
