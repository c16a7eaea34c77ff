import numpy as np
import pytest
from scipy import ndimage

from pb_jax.config.settings import AugmentSettings
from pb_jax.data import distort
from pb_jax.geometry.relief import eroded, heights_above_ground


def block_on(slope):
    """Ground with a roof 6 m wide, 15 m above it."""
    xy = np.random.default_rng(0).uniform(-15, 15, (20_000, 2))
    roof = (np.abs(xy) < 3).all(axis=1)
    return np.column_stack([xy, slope * xy[:, 0] + 15 * roof]).astype(np.float32), roof


@pytest.mark.parametrize("slope", [0, 0.3])
def test_only_a_window_wider_than_the_roof_finds_the_ground_under_it(slope):
    points, roof = block_on(slope)
    narrow, wide = heights_above_ground(points, 0.5, (3, 17)).T
    inner = (np.abs(points[:, :2]) < 10).all(axis=1)
    assert np.abs(wide - 15 * roof)[inner].max() <= 6.5 * slope + 1e-6 and np.median(narrow[roof]) < 0.2
    assert np.abs(wide[inner & ~roof]).max() <= 0.6 * slope


def test_erosion_equals_scipys():
    raster = np.random.default_rng(0).random((9, 14), np.float32)
    for window in (3, 9, 27):
        np.testing.assert_array_equal(
            eroded(raster, window // 2), ndimage.minimum_filter(raster, window, mode="nearest")
        )


def test_the_elastic_field_is_interpolated_as_scipy_does():
    rng = np.random.default_rng(0)
    field, places = rng.random((5, 6, 7, 3), np.float32), rng.uniform(-9, 9, (200, 3)).astype(np.float32)
    expected = [ndimage.map_coordinates(field[..., i], places.T, order=1, mode="grid-wrap") for i in range(3)]
    np.testing.assert_allclose(distort._interpolated(field, places), np.transpose(expected), atol=1e-5)
    moves = distort.bend(places, rng, AugmentSettings(elastic=((0.2, 0.4),))) - places
    assert 0.02 < moves.std() < 0.05  # 0.4 × what two blurs and the interpolation leave of unit noise


@pytest.mark.parametrize("change", [{"contrast": 1}, {"colour_shift": 0.1}, {"colour_noise": 0.05}, {"hue": True}])
def test_each_colour_change_acts_and_stays_in_range(change):
    colours = np.random.default_rng(0).uniform(0.02, 0.8, (500, 3))
    changed = distort.recolour(colours, np.random.default_rng(1), AugmentSettings(**change))
    assert np.abs(changed - colours).mean() > 0.01 and changed.min() >= 0 and changed.max() <= 1
    assert distort.recolour(colours, np.random.default_rng(1), AugmentSettings()) is colours
