import numpy as np
import pytest

from pb_jax.geometry.boundaries import boundary_targets, targets_near_boundaries
from pb_jax.geometry.knn import KDTree
from pb_jax.geometry.normals import fit_planes, orient_normals
from tests.helpers import true_targets

LINE = np.arange(8.0)[:, None] * np.ones((1, 3))


def targets(labels, points=LINE, **options):
    return boundary_targets(points, np.array(labels), KDTree(points).query(points, 3), **options)


def test_directions_are_unit_vectors_away_from_the_boundary():
    found = targets([0, 0, 0, 0, 1, 1, 1, 1])
    assert np.flatnonzero(found.boundary).tolist() == [3, 4]
    assert found.has_direction.all()
    np.testing.assert_allclose(found.direction, np.repeat([-1, 1], 12).reshape(8, 3) / np.sqrt(3), rtol=1e-6)


def test_zero_on_the_boundary_is_a_target():
    found = targets([0, 0, 0, 0, 1, 1, 1, 1], zero_on_boundary=True)
    assert found.has_direction.all()
    assert found.direction.any(axis=1).tolist() == (~found.boundary).tolist()


def test_ignored_points_make_no_boundary_and_no_boundary_gives_no_direction():
    found = targets([0, 0, 0, -1, -1, 1, 1, 1])
    assert not found.boundary.any() and not found.has_direction.any() and not found.direction.any()


def test_coincident_points_of_two_classes_have_no_direction():
    found = targets([0, 1], np.zeros((2, 3)))
    assert found.boundary.all() and not found.has_direction.any()


def test_normals_match_the_least_eigenvector():
    points = np.random.default_rng(0).random((300, 3)) * [1, 1, 0.1] + 1e4
    table = KDTree(points).query(points, 10)
    expected = np.array([np.linalg.eigh(np.cov(points[row].T))[1][:, 0] for row in table])
    np.testing.assert_allclose(np.abs((fit_planes(points, table)[0] * expected).sum(axis=1)), 1, atol=1e-5)


def test_a_line_or_a_lone_point_faces_up():
    for points in (LINE, LINE[:1]):
        assert (fit_planes(points, KDTree(points).query(points, 5))[0] == [0, 0, 1]).all()


def test_normals_face_up_or_the_axis():
    normals, points = np.array([[0, 0.6, -0.8], [1.0, 0, 0]]), np.array([[0, -1.0, 5], [2.0, 0, 0]])
    np.testing.assert_allclose(orient_normals(normals, points), -normals)
    np.testing.assert_allclose(orient_normals(-normals, points), -normals)


@pytest.mark.parametrize("reach", [0.05, 0.3, np.inf])
def test_targets_near_boundaries_are_those_of_all_distances(reach):
    """Label 3 stands for 0 or 1, so it differs only from 2."""
    rng = np.random.default_rng(0)
    points, allowed = rng.random((1200, 3)), np.vstack([np.eye(3, dtype=bool), [True, True, False]])
    labels = np.where(rng.random(1200) < 0.1, -1, np.array([0, 1, 3, 2])[(4 * points[:, 0]).astype(int)])
    differ, rows = ~(allowed @ allowed.T), rng.permutation(1200)[:900]
    boundary, directions, near = (own[rows] for own in true_targets(points, labels, differ, 4, min(reach, 9)))
    found = targets_near_boundaries(points, labels, differ, rows, 4, reach)
    assert boundary.sum() > 5
    np.testing.assert_array_equal(found.boundary, boundary)
    np.testing.assert_array_equal(found.has_direction, near)
    np.testing.assert_allclose(found.direction, directions, atol=1e-6)
