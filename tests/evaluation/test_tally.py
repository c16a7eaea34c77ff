import numpy as np
import pytest

from pb_jax.evaluation import tally, tiles
from pb_jax.io import PointCloud
from tests.helpers import scene_of, true_targets, village, village_experiment


@pytest.mark.parametrize("changes", [{}, {"data__subsample": False}, {"raw": True}], ids=["cells", "points", "raw"])
def test_tiles_count_what_one_piece_counts(tmp_path, monkeypatch, changes):
    cloud = village(points=20_000, side=60)
    cloud.xyz[:, 2] *= 0.1  # so that the classes touch
    cloud.xyz[0] = -1e5  # a stray point
    experiment, rng = village_experiment(**changes), np.random.default_rng(0)
    scene = scene_of(cloud, experiment, tmp_path / "scene")
    labels = np.where(rng.random(len(scene)) < 0.03, 2, scene.cells["label"].clip(0))
    np.save(tmp_path / "labels.npy", labels)
    predicted = rng.random(len(scene)), np.eye(3)[rng.integers(3, size=len(scene))], experiment.settings, 1.25
    whole = tally.scene_counts(scene, labels, *predicted)

    monkeypatch.setattr(tiles, "TILE_CELLS", 1000)
    monkeypatch.setattr("pb_jax.io.cloud.CHUNK_POINTS", 3000)
    parts = list(tiles.scene_tiles(scene))
    assert sorted(np.concatenate([rows[own] for rows, own in parts])) == list(range(len(scene)))
    assert max(own.sum() for _, own in parts) <= 1000 and max(len(rows) for rows, _ in parts) < len(scene) / 2
    tiled = tally.scene_counts(scene, np.load(tmp_path / "labels.npy", mmap_mode="r"), *predicted)
    assert list(tiled) == ["confusion", "near", "head", "angles"] and whole["near"][1, 1].sum() > 100
    for name, counts in whole.items():
        np.testing.assert_allclose(tiled[name], counts, rtol=1e-12)


def test_a_block_larger_than_a_tile_stays_whole(tmp_path, monkeypatch):
    scene = scene_of(village(points=500, side=7), village_experiment(), tmp_path / "scene")
    monkeypatch.setattr(tiles, "TILE_CELLS", 10)
    ((rows, own),) = tiles.scene_tiles(scene)
    assert len(rows) == own.sum() == len(scene)


def test_cells_that_validation_did_not_see_are_not_counted(tmp_path):
    scene = scene_of(village(points=500, side=7), village_experiment(), tmp_path / "scene")
    raw, labels = scene.raw(slice(None)), np.where(np.arange(len(scene)) % 2, -1, 1)
    truth = raw["label"][(raw["cell"] % 2 == 0) & (raw["label"] >= 0)]
    expected = np.outer(np.bincount(truth, minlength=3), [0, 1, 0])
    np.testing.assert_array_equal(tally.raw_confusion(scene, labels, 3), expected)


def two_fields(tmp_path, **changes):
    """Ground where x < 3, a building beyond, and a strip of code 65 along one side."""
    xyz = np.random.default_rng(0).random((1500, 3)) * [6, 6, 0.2]
    codes = np.select([xyz[:, 1] < 1, xyz[:, 0] < 3], [65, 2], 6)
    experiment = village_experiment(raw=True, data__features="elevation", **changes)
    return scene_of(PointCloud(xyz, {"label": codes}), experiment, tmp_path), experiment.settings


@pytest.mark.parametrize("radius", [0.2, 0.9])
def test_a_model_of_raw_points_has_its_boundaries_scored_on_those_within_the_radius(tmp_path, radius):
    scene, settings = two_fields(tmp_path / "scene")
    points, truth = scene.cells["point"], scene.cells["label"]
    said, differ = (points[:, 0] > 3.3).astype(np.int16), ~np.eye(3, dtype=bool)
    edge, away, near_true = true_targets(points, truth, differ, 4, radius)
    near_said, expected = true_targets(points, said, differ, 4, radius)[2], np.zeros((2, 2, 3, 3), int)
    np.add.at(expected, tuple(own[truth >= 0].astype(int) for own in (near_true, near_said, truth, said)), 1)

    counts = tally.scene_counts(scene, said, edge.astype(float), away, settings, radius)
    np.testing.assert_array_equal(counts["near"], expected)
    assert counts["angles"][:, 1].tolist() == [near_true.sum(), edge.sum()] and edge.sum() > 10
    scores = tally.report(counts, "abc", radius, False)["boundary"]
    assert scores["radius"] == radius and scores["head_f"] == 100 and scores["direction_error"] < 0.05


def test_the_default_radius_is_smaller_on_raw_points():
    assert [tally.boundary_radius(village_experiment(raw=raw).settings) for raw in (False, True)] == [1.25, 0.625]


def test_points_with_a_partial_label_are_scored_like_unlabelled_ones(tmp_path):
    classes = ("ground=2", "building=6", "vegetation=5")
    ignoring, partial = (
        two_fields(tmp_path / str(len(more)), data__classes=classes + more)
        for more in ((), ("building|vegetation=65",))
    )
    assert ignoring[0].cells["label"].min() == -1 and partial[0].cells["label"].max() == 3
    rng = np.random.default_rng(0)
    said = rng.integers(3, size=1500), rng.random(1500), np.eye(3)[rng.integers(3, size=1500)]
    expected, found = (tally.scene_counts(scene, *said, settings, 0.5) for scene, settings in (ignoring, partial))
    np.testing.assert_equal(found, expected)
    assert found["confusion"].sum() == (ignoring[0].cells["label"] >= 0).sum()
