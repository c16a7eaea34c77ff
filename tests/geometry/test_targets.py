import numpy as np

from pb_jax.geometry.boundaries import boundary_targets
from pb_jax.geometry.knn import KDTree
from pb_jax.geometry.normals import fit_planes, orient_normals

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
