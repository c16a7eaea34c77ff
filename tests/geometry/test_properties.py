"""Random sizes, scales and shapes of cloud, each against the definition. The seed is in the test's name."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from pb_jax.geometry.farthest import farthest_points
from pb_jax.geometry.grid import assign_cells, barycentres, cell_representatives
from pb_jax.geometry.knn import KDTree
from pb_jax.geometry.radius import NEAREST_IN_ORDER, radius_neighbors

pytestmark = pytest.mark.parametrize("seed", range(30))


def draw(seed):
    """A generator, the cloud's scale, and sources and queries: clustered, on a lattice, flat, or far from zero."""
    rng = np.random.default_rng(seed)
    scale, count = 10 ** rng.uniform(-2, 2), int(2 ** rng.uniform(1, 9))
    points = rng.normal(size=(4, 3))[rng.integers(4, size=count)] + rng.normal(size=(count, 3)) * rng.uniform(0.01, 1)
    if rng.random() < 0.3:
        points = np.round(points * 4) / 4
    points = (points * (rng.random((1, 3)) < 0.8) + rng.choice([0, -40, 300], (1, 3))) * scale
    if rng.random() < 0.3:
        points[rng.integers(count), rng.integers(3)] = rng.choice([-1e6, 1e6])
    cut = rng.integers(1, count)
    return rng, scale, points[:cut], points[cut // 2 :]


def assert_nearest_in_order(table, distances, radius, tolerance):
    """Ties may fall either way, and so may a point within `tolerance` of the radius."""
    sources = distances.shape[1]
    for row, own in zip(table, distances, strict=True):
        found = row[row < sources]
        least, most = (min((own <= radius * factor).sum(), len(row)) for factor in (1 - tolerance, 1 + tolerance))
        assert least <= len(set(found)) == len(found) <= most and (row[len(found) :] == sources).all()
        np.testing.assert_allclose(own[found], np.sort(own)[: len(found)], rtol=tolerance)


def test_knn(seed):
    rng, scale, sources, queries = draw(seed)
    k, radius = int(rng.integers(1, 40)), rng.choice([np.inf, scale * rng.uniform(0.05, 2)])
    assert_nearest_in_order(KDTree(sources).query(queries, k, radius), cdist(queries, sources), radius, 1e-9)


def test_radius_search(seed):
    rng, scale, *clouds = draw(seed)
    sources, queries = (points.astype(np.float32) for points in clouds)
    width, radius = int(rng.integers(1, 40)), scale * rng.uniform(0.05, 2)
    table, _ = radius_neighbors(queries, sources, radius, width, NEAREST_IN_ORDER)
    assert_nearest_in_order(table, cdist(queries, sources), radius, 1e-4)


def test_each_farthest_point_is_the_farthest_left(seed):
    rng, _, _, points = draw(seed)
    points = points.astype(np.float32)
    chosen = farthest_points(points, int(rng.integers(1, len(points) + 1)))
    left = np.minimum.accumulate(cdist(points[chosen], points))[:-1]
    np.testing.assert_allclose(left[np.arange(len(left)), chosen[1:]], left.max(axis=1), rtol=1e-4)


def test_subsampling(seed):
    rng, scale, _, points = draw(seed)
    size = scale * rng.uniform(0.05, 2)
    members = {}
    for row, point in enumerate(points):
        members.setdefault(tuple(np.floor(point / size)), []).append(row)
    centres = barycentres(points, size)
    np.testing.assert_allclose(centres, [points[rows].mean(axis=0) for rows in members.values()], atol=1e-9 * scale)

    eligible = rng.random(len(points)) < 0.5
    eligible[[rows[-1] for rows in members.values()]] = True
    chosen = cell_representatives(points, eligible, assign_cells(points, size)[0], centres)
    for centre, one, rows in zip(centres, chosen, members.values(), strict=True):
        distances = {row: np.linalg.norm(points[row] - centre) for row in rows if eligible[row]}
        assert distances[one] == pytest.approx(min(distances.values()))
