import numpy as np
import pytest

from pb_jax.airborne.terrain import STOREY, ground_under_roofs, lowest_points

X, Y = np.random.default_rng(0).uniform(0, 200, (2, 100_000))
HALL = (np.abs(X - 100) < 50) & (np.abs(Y - 90) < 30)
RADIUS = np.hypot(X - 100, Y - 100)


def found(z, seen=slice(None)):
    """The ground that is found under each point; NaN where none is."""
    under = ground_under_roofs(lowest_points(np.column_stack([X, Y, z])[seen], 2.0), 2.0)
    raster = np.full((100, 100), np.nan)
    raster[tuple((under[:, :2] // 2).astype(int).T)] = under[:, 2]
    return raster[(X // 2).astype(int), (Y // 2).astype(int)]


@pytest.mark.parametrize("slope", [0, 0.05])
def test_the_ground_is_found_under_a_hall_with_a_tower_amid_low_noise(slope):
    tower, noise = RADIUS < 12, np.arange(len(X)) % 2000 == 0
    z = np.where(HALL, slope * 150 + 4 + 15 * tower, slope * X) - 20 * (noise & ~HALL)
    ground = found(z)
    assert np.quantile(np.abs(ground - slope * X)[HALL], 0.99) < 0.2
    assert not (z - ground > STOREY)[~HALL & (np.abs(ground - slope * X) < 1)].any()


def test_a_roof_in_a_corner_and_a_low_one_among_high_ones_are_found():
    corner, block, court = (X < 40) & (Y < 40), RADIUS < 16, RADIUS < 8
    ground = found(6.0 * corner + np.where(court, 5, 12 * block))
    assert (ground[corner | (RADIUS < 14)] == 0).all()


@pytest.mark.parametrize(
    "z",
    [
        40 * np.exp(-((RADIUS / 40) ** 2)),
        np.maximum(60 - RADIUS, 0),
        4.0 * (X > 70),
        -8.0 * (RADIUS < 30),
        1.5 * HALL,
    ],
    ids=["hill", "cone", "retaining wall", "quarry", "platform"],
)
def test_landforms_are_not_roofs(z):
    assert (z - found(z) > STOREY).mean() < 0.001


def test_of_terraces_only_the_top_one_at_the_rim_passes_for_a_roof():
    z = 3.0 * (X // 30)
    assert not (z - found(z) > STOREY)[X < 180].any()


def test_a_high_bank_across_a_river_without_returns_is_not_a_roof():
    z = 3.0 * (RADIUS < 40)
    assert np.isnan(found(z, (RADIUS < 40) | (RADIUS > 70))).all()


def test_one_point_has_no_roof():
    assert ground_under_roofs(lowest_points(np.ones((1, 3)), 2.0), 2.0).shape == (0, 3)
