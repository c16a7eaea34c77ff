import jax
import numpy as np
import pytest

from pb_jax.data.calibrate import sample_crops
from pb_jax.data.centres import Centres
from pb_jax.data.sampling import training_batch
from pb_jax.io import PointCloud
from tests.helpers import calibrated_village, level_field, scene_of, true_targets, village, village_experiment

# So that a crop's sample holds all of its raw points that have a label.
WHOLE = {"raw": True, "data__features": "elevation", "batch__raw_share": 99, "crop__max_points": 99_999}


def crops_of(cloud, folder, count=6, **changes):
    experiment = village_experiment(**WHOLE | changes)
    return list(sample_crops(experiment.pipeline, [scene_of(cloud, experiment, folder / "scene")], count))


def test_in_a_batch_each_raw_point_has_its_own_label_features_and_cell(tmp_path):
    cloud = village()
    index = np.array([-1, -1, 0, 2, -1, 2, 1, -1, -1, -1])[cloud.fields["label"]]
    tagged = PointCloud(cloud.xyz, {"label": cloud.fields["label"], "tag": index.astype(np.float32)})
    changes = {"data__features": "tag", "data__scaling": [("tag", 0, 1)], "augment__thin_probability": 0.5}
    scene, experiment = calibrated_village(tmp_path, tagged, raw=True, crop__max_points=300, **changes)
    for step in range(4):
        batch = training_batch(Centres([scene], experiment.settings.crop), experiment.pipeline, step)
        batch = jax.tree.map(lambda array: array[0], batch)
        raw, cells, real = jax.tree.map(lambda array, m=batch.mask: array[m], batch.raw), batch.levels[0], batch.mask
        assert 0.6 < real.sum() / cells.mask.sum() <= 0.75  # batch.raw_share
        assert raw.crop.max() > 0 and (batch.targets.labels[~real] == -1).all()
        np.testing.assert_array_equal(batch.targets.labels[real], raw.features[:, 0])
        np.testing.assert_array_equal(cells.points[raw.up[:, 0]] // 0.5, raw.points // 0.5)
        np.testing.assert_array_equal(cells.nearest[raw.up[:, 0]], raw.up)
        np.testing.assert_array_equal(cells.crop[raw.up[:, 0]], raw.crop)
        assert raw.features.min() == 0  # no ignored point is drawn


def test_a_cell_holds_the_mean_of_its_points(tmp_path):
    for crop in crops_of(level_field(), tmp_path, augment__slope=0.5):
        cell = crop.raw.up[:, 0]
        means = [np.bincount(cell, axis) / np.bincount(cell) for axis in crop.raw.points.T]
        np.testing.assert_allclose(crop.points, np.transpose(means), atol=1e-5)
        assert len(crop) == len(np.unique(crop.raw.points // 0.5, axis=0))


def test_generated_buildings_get_the_targets_of_their_own_shape(tmp_path):
    crops = crops_of(level_field(), tmp_path, augment__towns=1, data__direction_reach=4)
    for crop in crops:
        expected = true_targets(crop.raw.points, crop.targets.labels, ~np.eye(3, dtype=bool), 4, 2.0)
        for ours, theirs in zip(crop.targets[1:], expected, strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-5)
        on_roof = crop.targets.labels == 1
        assert (crop.targets.direction[on_roof, 2] >= 0).all() and (crop.targets.direction[~on_roof, 2] <= 0).all()
    assert sum(crop.targets.boundary.sum() for crop in crops) > 5


@pytest.mark.parametrize("noise", [("noise=7",), ()], ids=["noise", "ignored"])
def test_outliers_become_noise_or_are_inputs_without_a_target(tmp_path, noise):
    for crop in crops_of(level_field(), tmp_path, augment__outliers=1, data__classes=("a=2", "b=6", *noise)):
        level = np.median(crop.points[:, 2])
        far = np.abs(crop.raw.points[:, 2] - level) > 2
        assert (np.abs(crop.points[:, 2] - level) > 2).any() and far.any() == bool(noise)
        np.testing.assert_array_equal(crop.targets.labels, 2 * far)
        assert np.abs(crop.raw.features[~far]).max() < 0.1  # the ground stays at its own height


def test_a_partial_label_is_a_target_and_has_no_boundary_with_its_classes(tmp_path):
    cloud = level_field()
    cloud.fields["label"][cloud.xyz[:, 0] % 6 < 3] = 65
    for name, meets in {"a|b": False, "b|c": True}.items():
        (tmp_path / str(meets)).mkdir()
        (crop,) = crops_of(cloud, tmp_path / str(meets), 1, data__classes=("a=2", "b=6", "c=5", f"{name}=65"))
        assert set(crop.targets.labels) == {0, 3} and crop.targets.boundary.any() == meets


def test_a_crop_in_the_middle_of_a_wide_roof_knows_its_height(tmp_path):
    level = level_field(70)
    inward = 15 - np.abs(level.xyz[:, :2] - 35).max(axis=1)
    hall = PointCloud(level.xyz + np.outer(inward > 0, [0, 0, 6]), {"label": np.where(inward > 12, 6, 9)})
    for crop in crops_of(hall, tmp_path, augment__scale=0):
        assert np.ptp(crop.points[:, 2]) < 0.1
        np.testing.assert_allclose(np.sinh(2 * crop.raw.features[:, -1]) / 6 * (2 / 3), 6, atol=0.02)


def test_thinning_sets_the_density(tmp_path):
    changes = {"augment__densities": (0.25, 0.25), "augment__scale": 0, "augment__mirror": 1}
    counts = [len(crop.raw.points) for crop in crops_of(level_field(), tmp_path, 40, **changes)]
    assert np.median(counts) == pytest.approx(np.pi * 6**2 * (1 + 4), rel=0.35)  # a point on each square metre


def test_a_mirrored_cloud_fills_the_crop_past_its_edges(tmp_path):
    for mirror in (0, 1):
        (tmp_path / str(mirror)).mkdir()
        for crop in crops_of(level_field(5), tmp_path / str(mirror), augment__mirror=mirror, augment__scale=0):
            widths = np.ptp(crop.raw.points[:, :2], axis=0)
            assert (widths > 12).all() if mirror else (widths < 5 * np.sqrt(2)).all()
