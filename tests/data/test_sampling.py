import jax
import numpy as np
import pytest

from pb_jax.data import stored_batches
from pb_jax.data.augment import random_matrix
from pb_jax.data.batch import pack, table_targets
from pb_jax.data.calibrate import cut_shares, sample_crops
from pb_jax.data.centres import Centres
from pb_jax.data.crops import Crop
from pb_jax.data.sampling import training_batch
from pb_jax.errors import InputError
from pb_jax.io import PointCloud
from tests.helpers import MODELS, calibrated_village, scene_of, village_experiment

COLUMNS = {"model__backbone": "pointnet2", "crop__shape": "column", "crop__resample": True, "crop__max_points": 256}
RECIPES = {name: model | {"model__retro": True, "retro__rates": (1, 2, 1)} for name, model in MODELS.items()}
RECIPES |= {
    "columns": COLUMNS,
    "mixed": {"model__backbone": "ptv2", "crop__voxels": True, "augment__mix": 0.5, "batch__crops": 6},
}


def batches(scene, experiment):
    centres = Centres([scene], experiment.settings.crop)
    return lambda *at: training_batch(centres, experiment.pipeline, *at)


def unpadded(crop, pipeline):
    return crop.as_batch(pipeline.recipe.sample(crop.points), pipeline)


def assert_same(a, b):
    jax.tree.map(np.testing.assert_array_equal, a, b)


@pytest.mark.parametrize("changes", RECIPES.values(), ids=RECIPES)
def test_tables_stay_within_their_crop(tmp_path, changes):
    levels = {"model__levels": 3, "batch__neighbors": None, "model__guided_levels": (0, 1)}
    scene, experiment = calibrated_village(tmp_path, **levels, **changes)
    batch = batches(scene, experiment)(0, (0, 1))
    assert batch.sizes.tolist() == list(experiment.settings.batch.capacities)
    assert batch.levels[0].mask.mean() > 0.85 and batch.levels[0].crop.max() > 0
    for number, level in enumerate(batch.levels):
        for name, into in table_targets(number).items():
            if (table := getattr(level, name)) is not None:
                source, valid = batch.levels[into], table < batch.sizes[into]
                assert table.max() <= batch.sizes[into]
                np.testing.assert_array_equal(valid.any(axis=-1), level.mask)
                packs, rows, _ = np.nonzero(valid)
                assert source.mask[packs, table[valid]].all()
                np.testing.assert_array_equal(source.crop[packs, table[valid]], level.crop[packs, rows])


@pytest.mark.parametrize("raw", [False, True])
def test_a_batch_is_a_function_of_seed_and_step(tmp_path, raw):
    scene, experiment = calibrated_village(tmp_path, raw=raw)
    at = batches(scene, experiment)
    first, other_step, other_seed = at(3), at(4), batches(scene, experiment.updated({"train.seed": 1}))(3)
    assert_same(first, at(3))
    assert (first.features != other_step.features).any() and (first.features != other_seed.features).any()


def test_a_full_coarse_level_shrinks_the_crop_and_overflow_is_refused(tmp_path):
    scene, experiment = calibrated_village(tmp_path, batch__capacities=(512, 16))
    finest, coarse = batches(scene, experiment)(0).levels
    assert 0 < coarse.mask.sum() <= 16 and (finest.up[finest.mask][:, 0] < 16).all()
    crop = Crop.cut(scene, np.arange(99), np.arange(99), np.zeros(3), np.eye(3), experiment.pipeline)
    with pytest.raises(ValueError, match="exceed"):
        pack([[unpadded(crop.with_features(experiment.pipeline), experiment.pipeline)]], (98, 99))


@pytest.mark.parametrize("seed", range(4))
def test_augmentation_carries_directions_and_normals(tmp_path, seed):
    """On a slope cut in two along x, directions lie along the mapped x line and normals stay normal."""
    x, y = (axis.ravel() for axis in np.mgrid[0:20, 0:20].astype(float))
    cloud = PointCloud(np.column_stack([x, 1.1 * y, 0.3 * x + 0.01 * y]), {"label": np.where(x < 10, 2, 6)})
    experiment = village_experiment(data__features="normal", augment__scale=0.4, data__boundary_neighbors=3)
    scene, rows = scene_of(cloud, experiment, tmp_path / "scene"), np.arange(400)
    matrix = random_matrix(np.random.default_rng(seed), experiment.settings.augment)
    crop = Crop.cut(scene, rows, rows, np.zeros(3), matrix, experiment.pipeline).with_features(
        experiment.pipeline, np.random.default_rng(0)
    )
    batch = unpadded(crop, experiment.pipeline)
    along = matrix @ [1, 0, 0.3]
    expected = np.where(batch.targets.labels[:, None], 1, -1) * along / np.linalg.norm(along)
    np.testing.assert_allclose(batch.targets.direction, expected, atol=1e-5)
    np.testing.assert_allclose((crop.points - crop.points[0]) @ batch.features[7], 0, atol=1e-4)
    np.testing.assert_allclose(np.linalg.norm(batch.features, axis=1), 1, atol=1e-5)
    assert (batch.features[:, 2] > 0).all()


@pytest.mark.parametrize("raw", [False, True])
def test_stored_batches_are_the_live_ones_even_after_an_interruption(tmp_path, monkeypatch, raw):
    scene, experiment = calibrated_village(tmp_path, raw=raw)
    folder, built = tmp_path / "batches", []

    def builder(centres, experiment, step, fail=5):
        if step == fail:
            raise KeyboardInterrupt
        built.append(step)
        return training_batch(centres, experiment, step)

    monkeypatch.setattr(stored_batches, "_SYNC_EVERY", 2)
    monkeypatch.setattr(stored_batches, "training_batch", builder)
    with pytest.raises(KeyboardInterrupt):
        stored_batches.write_batches(folder, [scene], experiment.pipeline, 7)
    built.clear()
    monkeypatch.setattr(stored_batches, "training_batch", lambda *a: builder(*a, fail=None))
    stored_batches.write_batches(folder, [scene], experiment.pipeline, 7)
    assert sorted(built) == [0, 4, 5, 6]  # the first only gives the shapes

    stored, live = stored_batches.StoredBatches(folder), batches(scene, experiment)
    for step in range(7):
        assert_same(stored.batch([step]), live(step))
    assert (stored.batch([0, 1]).raw is not None) == raw
    one_pass = stored.at_step(experiment.updated({"batch.packs": 7}).settings, 1, range(7))
    assert len(np.unique(one_pass.features, axis=0)) == 7
    assert np.load(folder / "level0_neighbors.npy", mmap_mode="r").shape == (
        7,
        1,
        experiment.settings.batch.capacities[0],
        8,
    )
    assert stored.mismatches(experiment.updated({"model.width": 16}).settings, [scene]) == []
    with pytest.raises(InputError, match=r"differ in crop\.radius"):
        stored_batches.write_batches(folder, [scene], experiment.updated({"crop.radius": 5}).pipeline, 7)


def test_the_shares_that_are_cut_follow_the_limits(tmp_path):
    scene, roomy = calibrated_village(tmp_path, batch__neighbors=(99, 8), crop__max_points=9999)
    assert cut_shares(roomy.pipeline, [scene]) == (0, 0)
    crops, neighbourhoods = cut_shares(
        roomy.updated({"batch.neighbors": (2, 8), "crop.max_points": 50}).pipeline, [scene]
    )
    assert crops == 1 and neighbourhoods > 0.8


def test_whole_rooms_share_their_middle_so_that_two_overlaid_ones_overlap(tmp_path):
    scene, experiment = calibrated_village(tmp_path, crop__centre="scene", crop__radius=50, crop__shape="sphere")
    for crop in sample_crops(experiment.pipeline, [scene], 8):
        assert np.abs(crop.points[:, :2].mean(axis=0)).max() < 1 and abs(crop.points[:, 2].min()) < 0.1
