from dataclasses import replace

import numpy as np
import pytest

from pb_jax.airborne.landscape import Landscape
from pb_jax.airborne.structures import LasClasses
from tests.helpers import central_crop, level_field, village_experiment

CLASSES = LasClasses(ground=0, building=1, noise=2)


@pytest.fixture(scope="module")
def crop(tmp_path_factory):
    return central_crop(level_field(), village_experiment(data__features="one"), tmp_path_factory.mktemp("a") / "scene")


def drawn(crop, classes=CLASSES, **settings):
    before = crop.points.copy()
    crops = [Landscape(classes, **settings)(crop, np.random.default_rng(seed)) for seed in range(60)]
    np.testing.assert_array_equal(crop.points, before)
    return np.array([one.points for one in crops]), np.array([one.labels for one in crops])


def test_without_settings_nothing_changes(crop):
    assert Landscape(CLASSES)(crop, np.random.default_rng(0)) is crop


@pytest.mark.parametrize("settings", [{"slope": 0.6}, {"landforms": 1}], ids=str)
def test_terrain_lifts_the_ground_and_what_stands_on_it_alike(crop, settings):
    posts = crop.taken(np.tile(np.arange(len(crop)), 2))
    posts = replace(posts, points=np.vstack([crop.points, crop.points + np.float32([0, 0, 5])]))
    points, labels = drawn(posts, **settings)
    feet, tops = np.split(points, 2, axis=1)
    assert points.dtype == np.float32 and (feet[..., :2] == crop.points[:, :2]).all() and not labels.any()
    np.testing.assert_allclose(tops[..., 2] - feet[..., 2], 5, atol=1e-4)
    assert (np.ptp(feet[..., 2], axis=1) > 1).mean() > 0.3


def test_noise_stays_within_its_setting(crop):
    deviations = drawn(crop, noise=0.1)[0][..., 2].std(axis=1)
    assert deviations.min() < 0.01 and 0.08 < deviations.max() < 0.105


def test_a_strip_moves_some_points_by_one_small_offset(crop):
    moves = drawn(crop, strips=1)[0] - crop.points
    moved = moves.any(axis=2)
    assert 0.1 < moved.mean() < 0.5 and np.abs(moves[..., 2]).max() <= 0.15
    assert all(np.ptp(own[some], axis=0).max() < 1e-5 for own, some in zip(moves, moved, strict=True) if some.any())


@pytest.mark.parametrize("noise", [2, -1], ids=["noise", "ignored"])
def test_outliers_are_few_and_far_and_lose_their_class(crop, noise):
    points, labels = drawn(crop, CLASSES._replace(noise=noise), outliers=1)
    z = points[..., 2]
    np.testing.assert_array_equal(labels, np.where(z != 0, noise, 0))
    assert (z != 0).any(axis=1).all() and (z != 0).mean() < 0.01
    assert z[z < 0].max() <= -3 and z[z > 0].min() >= 8
