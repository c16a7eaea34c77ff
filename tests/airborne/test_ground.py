"""Heights above a ground whose points are known, so that only the surface between them is tested."""

import numpy as np
import pytest

from pb_jax.airborne.ground import PredictedGround
from pb_jax.io import PointCloud, array_source
from pb_jax.scenes.blocks import BlockCloud
from pb_jax.scenes.prepare import Tally, read_records

FAR = np.array([[651_000.0, 6_862_000.0, 1500.0]])


def heights_of(xyz, ground, own=slice(None), tiles=(slice(None),)):
    """The points that are not `own` are another file's."""
    records = np.concatenate(list(read_records(array_source(PointCloud(xyz + FAR)), ())))
    records["row"] = -1
    records["row"][own] = np.arange(len(xyz[own]))
    cloud = BlockCloud("cloud", filter(len, (records[own], records[records["row"] < 0])), (), 0.7, Tally())
    found = PredictedGround(cloud, 1)
    for tile in tiles:
        found.add((xyz + FAR - cloud.origin[None])[tile], ground[tile].astype(int), records["row"][tile] < 0)
    return found.heights(ground[own].astype(np.int16))


def errors_of(terrain, covered, side=200, density=4, **keywords):
    rng = np.random.default_rng(0)
    x, y = rng.uniform(0, side, (2, int(density * side**2)))
    raised = covered(x, y, rng)
    above = raised * rng.uniform(0, 20, len(x))
    return np.abs(heights_of(np.column_stack([x, y, terrain(x, y) + above]), ~raised, **keywords) - above)


def slope(x, y):
    return x - 0.6 * y


def hills(x, y):
    return 0.5 * x + 12 * np.sin(x / 25) * np.cos(y / 30)


def terrace(x, y):
    return np.maximum(x - 165, 0) + np.minimum(x - 35, 0)


def hall(x, y, rng):
    return (abs(x - 100) < 60) & (abs(y - 100) < 70)


def canopy(x, y, rng):
    return rng.random(len(x)) < 0.97


CASES = {
    "steep forest": (slope, canopy, {}, 0.03, 0.05),
    "hall on a steep slope": (slope, hall, {}, 0.03, 0.05),
    "roof past the edge": (slope, lambda x, y, rng: x > 150, {}, 0.03, 0.1),
    "hall on a terrace": (terrace, hall, {}, 0.5, 1.0),
    "open hills": (hills, lambda x, y, rng: rng.random(len(x)) < 0.3, {}, 0.03, 0.6),
    "wooded hills": (hills, canopy, {}, 0.25, 2.0),
    "sparse hills": (hills, lambda x, y, rng: rng.random(len(x)) < 0.5, {"density": 0.2, "side": 900}, 0.15, 1.5),
}


@pytest.mark.parametrize(("terrain", "covered", "scan", "usual", "worst"), CASES.values(), ids=CASES)
@pytest.mark.parametrize("window", [1 << 20, 30_000])
def test_the_ground_is_followed(terrain, covered, scan, usual, worst, window, monkeypatch):
    monkeypatch.setattr("pb_jax.airborne.ground._WINDOW_POINTS", window)
    errors = errors_of(terrain, covered, **scan)
    assert np.quantile(errors, 0.95) < usual and errors.max() < worst


def test_another_file_gives_the_ground_beyond_a_roof():
    xy = np.random.default_rng(0).uniform(0, 60, (20_000, 2))
    x, roof = xy[:, 0], (xy[:, 0] > 20) & (xy[:, 0] < 40)
    xyz, own = np.column_stack([xy, np.clip(x - 20, 0, 20) / 2 + 6 * roof]), x < 39  # a bank, hidden by the roof
    np.testing.assert_allclose(heights_of(xyz, ~roof, own), 6 * roof[own], atol=0.7)  # the bank is 10 m high


def test_far_clusters_stand_on_their_own_ground_or_lowest_point():
    xy = np.random.default_rng(0).uniform(0, 30, (3000, 2))
    one = np.column_stack([xy, slope(*xy.T)])
    xyz = np.vstack([one, one + np.array([[4e5, -3e5, 900]]), [[-2e5, 0, 77], [-2e5, 0, 80]]])
    heights = heights_of(xyz, np.arange(6002) < 6000, tiles=np.split(np.arange(6002), [3000, 6000]))
    np.testing.assert_allclose(heights, np.r_[np.zeros(6001), 3], atol=0.05)
