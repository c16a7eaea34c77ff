import numpy as np
from scipy.spatial import cKDTree

from pb_jax import ops

POINTS = np.random.default_rng(0).random((200, 3), np.float32) * np.float32([12, 12, 2])
TABLE = cKDTree(POINTS).query(POINTS, 8)[1]


def described(offsets):
    """The twenty values of one neighbourhood [K, 3], from NumPy's covariance and solver."""
    mean, lengths, z = offsets.mean(axis=0), np.sqrt(np.square(offsets).sum(axis=1) + 1e-6), offsets[:, 2]
    c = np.cov(offsets.T, bias=True) + np.diag([0.01, 0.01, 0])
    slopes, reach = np.linalg.solve(c[:2, :2], c[:2, 2]), lengths[-1]
    roughness = np.sqrt(c[2, 2] - slopes @ c[:2, 2] + 1e-6)
    spread = [c[0, 0] - c[1, 1], c[0, 1], c[0, 2], c[1, 2], c[0, 0] + c[1, 1] - 0.4 * reach**2]
    values = np.r_[
        mean[[0, 1, 2, 2]] * [3 / reach, 3 / reach, 10, 2 / reach],
        [*2 * slopes, 5 * np.linalg.norm(slopes), 20 * roughness, 20 * (slopes @ mean[:2] - mean[2])],
        [5 * z.min(), 5 * z.max()],
        np.r_[spread, np.sqrt(np.linalg.det(c[:2, :2]))] * 8 / reach**2,
        [reach - 1.5, 2 * lengths[1] - 1.5, 10 * z.std() / reach],
    ]
    return values / np.sqrt(1 + np.abs(values))


def test_the_moments_match_numpy():
    expected = [described(offsets) for offsets in (POINTS[TABLE] - POINTS[:, None]).astype(np.float64)]
    np.testing.assert_allclose(ops.neighborhood_moments(POINTS, TABLE), expected, atol=5e-4)


def test_a_missing_neighbour_counts_as_the_point_itself():
    missing, own = TABLE.copy(), TABLE.copy()
    missing[:, 5:], own[:, 5:] = 200, TABLE[:, :1]
    missing[0], own[0] = 200, 199  # a padded row
    found = ops.neighborhood_moments(POINTS, missing)
    np.testing.assert_array_equal(found, ops.neighborhood_moments(POINTS, own))
    assert np.isfinite(found).all()
