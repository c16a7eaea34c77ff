import numpy as np
import pytest
from scipy import ndimage

from pb_jax.geometry.lowest_surface import LowestSurface


def town(length, width):
    """A point in each square metre of rolling ground, with houses 9 m wide and 6 m high."""
    x, y = np.mgrid[0.5:length, 0.5:width].reshape(2, -1)
    z = np.sin(x / 17) + 0.02 * y + 6 * ((x % 37 > 28) & (y % 29 > 20))
    return np.column_stack([x, y, z]).astype(np.float32)


def test_the_heights_are_those_over_scipys_openings():
    points = town(160, 96)
    z = points[:, 2].reshape(160, 96)
    pooled = z.reshape(40, 4, 24, 4).min(axis=(1, 3))
    surfaces = [ndimage.grey_opening(z, side, mode="nearest") for side in (1, 5, 15)]
    surfaces += [np.kron(ndimage.grey_opening(pooled, side, mode="nearest"), np.ones((4, 4))) for side in (11, 31)]
    expected = (z[None] - surfaces).reshape(5, -1).T
    np.testing.assert_allclose(LowestSurface(points, 1.0).heights(points), expected, atol=1e-5)
    halved = points / 2
    np.testing.assert_allclose(LowestSurface(halved, 0.5).heights(halved), expected, atol=1e-5)


@pytest.mark.parametrize("start", [1, 38, 59])
def test_the_extent_changes_no_height(start):
    points = town(480, 60)[np.random.default_rng(0).random(480 * 60) < 0.6] - np.float32([200, 30, 0])
    middle, part = (points[(-reach < points[:, 0]) & (points[:, 0] < reach + 9)] for reach in (10, 140 + start))
    expected = LowestSurface(points, 1.0).heights(middle)
    np.testing.assert_array_equal(LowestSurface(part, 1.0).heights(middle), expected)
    beside = np.vstack([points, np.float32([[0, 300 + start, 0]])])  # only adds empty pixels
    np.testing.assert_array_equal(LowestSurface(beside, 1.0).heights(middle), expected)


@pytest.mark.parametrize("depths", [[6], [50], [8, 20, 40]], ids=str)
def test_lone_low_points_do_not_pull_the_surface_down(depths):
    points = town(64, 64)
    low = points[[10 * 64 + 10]] - np.outer(depths, [0, 0, 1]).astype(np.float32)
    surface = LowestSurface(np.vstack([low, points]), 1.0)
    np.testing.assert_array_equal(surface.heights(points), LowestSurface(points, 1.0).heights(points))
    np.testing.assert_allclose(surface.heights(low)[:, 0], np.negative(depths), atol=1e-5)


def test_a_wide_pit_is_ground():
    points = town(64, 64)
    pit = (np.abs(points[:, :2] - 12) < 6).all(axis=1)
    points[pit, 2] = -10
    assert not LowestSurface(points, 1.0).heights(points[pit]).any()


@pytest.mark.parametrize("density", [1, 0.3])
def test_a_roof_is_climbed_but_a_terrace_with_a_ramp_is_not(density):
    x, y = np.mgrid[0.5:240, 0.5:160].reshape(2, -1)
    roof, terrace = ((np.abs(x - middle) < 16) & (np.abs(y - 80) < 16) for middle in (60, 180))
    ramp = (np.abs(x - 180) < 8) * (y > 80) * np.clip(6 - (y - 96) / 7, 0, 6)
    points = np.column_stack([x, y, np.maximum(6 * (roof | terrace), ramp)]).astype(np.float32)
    surface = LowestSurface(points[np.random.default_rng(0).random(len(x)) < density], 1.0)
    middles = np.float32([[60, 80, 6], [180, 80, 6]])
    np.testing.assert_allclose(surface.heights(middles)[:, 3], 6)  # so the openings cannot tell them apart
    on_roof, on_terrace = surface.climbs(middles)
    assert on_roof.min() > 3.5 and on_terrace.max() < 0.5
    assert not surface.climbs(points[:99]).any()
