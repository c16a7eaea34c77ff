import numpy as np
import pytest

from pb_jax.evaluation import tally, tiles
from tests.helpers import scene_of, village, village_experiment


@pytest.mark.parametrize("subsample", [True, False])
def test_tiles_count_what_one_piece_counts(tmp_path, monkeypatch, subsample):
    cloud = village(points=20_000, side=60)
    cloud.xyz[:, 2] *= 0.1  # so that the classes touch
    cloud.xyz[0] = -1e5  # a stray point
    scene = scene_of(cloud, village_experiment(data__subsample=subsample), tmp_path / "scene")
    rng = np.random.default_rng(0)
    labels = np.where(rng.random(len(scene)) < 0.03, 2, scene.cells["label"].clip(0))
    np.save(tmp_path / "labels.npy", labels)
    predicted = rng.random(len(scene)), scene.cells["normal"], 3, subsample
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
