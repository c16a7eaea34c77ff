import numpy as np
import pytest
from scipy.spatial import cKDTree
from scipy.spatial.distance import cdist

from pb_jax.geometry.farthest import farthest_points
from pb_jax.geometry.grid import assign_cells, cell_labels, cell_means, lowest_in_pixels
from pb_jax.geometry.knn import KDTree
from pb_jax.geometry.radius import FIRST, NEAREST, NEAREST_IN_ORDER, radius_neighbors


def cloud(seed):
    """By turns: even, flat, mostly coincident, with a stray point, and tiny."""
    rng = np.random.default_rng(seed)
    points = rng.uniform(-2, 2, (400, 3))
    stray = np.vstack([points, [[1e6, 0, 0]]])
    return [points, points * [1, 1, 0], points.round() // 2, stray, points[: 1 + seed // 5]][seed % 5]


def distances(queries, sources, table):
    return np.linalg.norm(np.vstack([sources, [[np.inf] * 3]])[table] - queries[:, None], axis=2)


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("radius", [np.inf, 0.55])
def test_knn_matches_scipy(seed, radius):
    sources, queries = cloud(seed), cloud(seed + 11)
    expected, _ = cKDTree(sources).query(queries, 7, distance_upper_bound=radius)
    np.testing.assert_allclose(distances(queries, sources, KDTree(sources).query(queries, 7, radius)), expected)


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("k", [1, 8, 19])
def test_a_clouds_own_neighbors_match_scipy(seed, k):
    points = cloud(seed)
    expected, _ = cKDTree(points).query(points, range(1, k + 1))
    np.testing.assert_allclose(distances(points, points, KDTree(points).neighbors(k)), expected)


def test_threads_change_nothing():
    points = np.random.default_rng(0).random((70_000, 3))
    tree = KDTree(points)
    np.testing.assert_array_equal(tree.query(points, 2, workers=2), tree.query(points, 2))


@pytest.mark.parametrize("seed", range(10))
def test_radius_search_matches_brute_force(seed):
    sources, queries = cloud(seed).astype(np.float32), cloud(seed + 5 + seed % 2).astype(np.float32)
    within = cdist(queries, sources) <= 0.7
    table, totals = radius_neighbors(queries, sources, 0.7, 6, NEAREST_IN_ORDER)
    expected, _ = cKDTree(sources).query(queries, 6, distance_upper_bound=0.7)
    np.testing.assert_allclose(distances(queries, sources, table), expected, rtol=1e-5)
    unordered, _ = radius_neighbors(queries, sources, 0.7, 6, NEAREST)
    np.testing.assert_array_equal(np.sort(unordered), np.sort(table))
    np.testing.assert_array_equal(totals, within.sum(axis=1))
    for row, inside in zip(radius_neighbors(queries, sources, 0.7, 6, FIRST)[0], within, strict=True):
        assert sorted(row[row < len(sources)]) == np.flatnonzero(inside)[:6].tolist()


def test_farthest_points_match_the_definition():
    points, chosen = cloud(0).astype(np.float32), [0]
    for _ in range(49):
        chosen.append(cdist(points, points[chosen]).min(axis=1).argmax())
    assert farthest_points(points, 50).tolist() == chosen


@pytest.mark.parametrize("seed", range(5))
def test_cells_match_numpy(seed):
    points = cloud(seed)
    labels = np.random.default_rng(seed).integers(-1, 3, len(points))
    cell_of_point, coordinates = assign_cells(points, 0.9)
    np.testing.assert_array_equal(coordinates[cell_of_point], np.floor(points / 0.9))
    assert len(np.unique(coordinates, axis=0)) == len(coordinates)
    means, winners = (
        cell_means(points, cell_of_point, len(coordinates)),
        cell_labels(labels, cell_of_point, len(coordinates)),
    )
    for cell in range(len(coordinates)):
        own = cell_of_point == cell
        votes = labels[own & (labels >= 0)]
        np.testing.assert_allclose(means[cell], points[own].mean(axis=0))
        assert winners[cell] == (np.bincount(votes).argmax() if len(votes) else -1)


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("radius", [1, 1e7])
def test_the_nearest_point_of_another_label(seed, radius):
    points, rng = cloud(seed), np.random.default_rng(seed)
    labels = np.where(rng.random(len(points)) < 0.1, -1, np.digitize(points[:, 0], [-1, 1]))
    other = (labels[:, None] != labels) & (labels[:, None] >= 0) & (labels >= 0)
    expected = np.where(other & (cdist(points, points) <= radius), cdist(points, points), np.inf).min(axis=1)
    found = KDTree(points).nearest_other(labels, ~np.eye(3, dtype=bool), np.arange(len(points)), radius)
    np.testing.assert_allclose(distances(points, points, found[:, None])[:, 0], expected)
    assert other[found >= 0, found[found >= 0]].all()


def test_the_lowest_point_of_each_pixel():
    points = cloud(0)
    pixels = np.unique(points[:, :2] // 0.7, axis=0, return_inverse=True)[1]
    expected = [np.where(pixels == pixel, points[:, 2], np.inf).argmin() for pixel in range(pixels.max() + 1)]
    assert sorted(lowest_in_pixels(points, 0.7)) == sorted(expected)
