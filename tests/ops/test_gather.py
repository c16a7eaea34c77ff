import jax
import numpy as np
from scipy.spatial.distance import pdist

from pb_jax import ops
from pb_jax.ops.fusion import computed_once

rng = np.random.default_rng(0)
VALUES = rng.standard_normal((10, 4)).astype(np.float32)
TABLE = rng.integers(0, 11, (30, 5))
ROWS = np.vstack([VALUES, np.zeros(4)])[TABLE]


def test_gathers_match_numpy():
    weights = rng.random(TABLE.shape)
    np.testing.assert_array_equal(ops.gather(VALUES, TABLE), ROWS)
    np.testing.assert_array_equal(ops.max_pool(VALUES, TABLE), ROWS.max(axis=1))
    expected = np.einsum("nk,nkc->nc", weights, ROWS)
    np.testing.assert_allclose(ops.weighted_sum(VALUES, TABLE, weights), expected, atol=1e-5)


def test_a_tied_maximum_is_counted_once():
    gradient = jax.grad(lambda values: ops.max_pool(values, np.array([[1, 0, 1]])).sum())(np.ones((2, 1)))
    assert gradient.sum() == 1


def test_computed_once_changes_no_value():
    values = np.array([0.1, -3e30, 0, np.inf, np.nan], np.float32)
    np.testing.assert_array_equal(jax.jit(computed_once)(values), values)


def test_normalisation_ignores_padding_and_survives_an_empty_mask():
    mask, ones = np.arange(10) < 6, np.ones(4, np.float32)
    y, mean, variance = ops.masked_normalize(np.where(mask[:, None], VALUES, np.nan), mask, ones, ones)
    np.testing.assert_allclose(mean, VALUES[:6].mean(axis=0), rtol=1e-5)
    np.testing.assert_allclose(variance, VALUES[:6].var(axis=0), rtol=1e-5)
    assert not y[6:].any()
    empty = jax.grad(lambda x: ops.masked_normalize(x, mask & False, ones, ones)[0].sum())(VALUES)
    np.testing.assert_array_equal(empty, 0)


def test_kernel_points_have_the_least_energy_of_14_charges():
    points = ops.kernel_points(1.0)
    assert not points[0].any()
    np.testing.assert_allclose((1 / pdist(points[1:])).sum(), 69.306363, rtol=1e-6)
