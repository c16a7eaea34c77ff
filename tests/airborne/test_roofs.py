"""The heights over wide roofs, which the runs of release 0.1.0 read."""

import numpy as np

from pb_jax.airborne import roofs
from pb_jax.io import PointCloud
from tests.helpers import central_crop, level_field, village_experiment


def experiment_with(**changes):
    return village_experiment(**{"data__features": ("height", "relief"), "data__roofs": True} | changes)


def test_a_crop_in_the_middle_of_a_wide_roof_knows_its_height(tmp_path):
    experiment, level = experiment_with(), level_field(80)
    hall = PointCloud(level.xyz + np.outer((np.abs(level.xyz[:, :2] - 40) < 25).all(axis=1), [0, 0, 6]), level.fields)
    low, high = (
        central_crop(one, experiment, tmp_path / str(i)).with_features(experiment.pipeline)
        for i, one in enumerate((level, hall))
    )
    assert np.ptp(high.points[:, 2]) == 0 and not low.features.any()
    np.testing.assert_allclose(high.features[:, [0, 3]] / [[np.arcsinh(3), np.arcsinh(48) / 2]], 1, atol=1e-5)


def test_a_large_raster_gives_the_same_roofs_in_windows(monkeypatch):
    x, y = np.mgrid[1:3000:2, 1:100:2].reshape(2, -1)
    points = np.column_stack([x, y, 6.0 * ((x % 110 > 30) & (np.abs(y - 50) < 30) & (x < 2900))])
    whole = roofs.roof_table([points], 0.3)
    monkeypatch.setattr(roofs, "_WINDOW_PIXELS", 1000)
    np.testing.assert_array_equal(roofs.roof_table(np.array_split(points, 7), 0.3), whole)
    np.testing.assert_array_equal(np.maximum(roofs.heights_over_roofs(whole, points, 0.3), 0), points[:, 2])


def test_only_features_that_ask_for_roofs_have_a_scene_searched(tmp_path):
    for name, changes in {"asked": {}, "off": {"data__roofs": False}, "other": {"data__features": "one,z"}}.items():
        central_crop(level_field(), experiment_with(**changes), tmp_path / name)
    assert [path.parent.name for path in tmp_path.glob("*/roofs.npy")] == ["asked"]
