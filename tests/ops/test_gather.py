import jax
import numpy as np
import pytest
from scipy.spatial.distance import pdist

from pb_jax import ops
from pb_jax.ops.fusion import computed_once
from tests.helpers import padded, padded_table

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


@pytest.mark.parametrize("maximum", [ops.max_pool, ops.edge_max])
def test_a_tied_maximum_is_counted_once(maximum):
    gradient = jax.grad(lambda values: maximum(values, np.array([[1, 0, 1]])).sum())(np.ones((2, 1)))
    assert gradient.sum() == 1


def test_edge_max_and_its_gradient_skip_missing_neighbours():
    values, table = VALUES - 9, np.sort(TABLE, axis=1)  # all below the zero that a missing row would read
    weights, rows = rng.random((30, 4), np.float32), np.vstack([values, np.full(4, -np.inf)])[table]
    assert (table == 10).any()
    np.testing.assert_array_equal(ops.edge_max(values, table), rows.max(axis=1))
    expected = np.zeros((10, 4))
    np.add.at(expected, (np.take_along_axis(table, rows.argmax(axis=1), 1), np.arange(4)), weights)
    gradient = jax.grad(lambda own: (ops.edge_max(own, table) * weights).sum())(values)
    np.testing.assert_allclose(gradient, expected, rtol=1e-6)


def test_edge_max_never_reads_padding():
    table = np.sort(TABLE, axis=1)
    found = ops.edge_max(padded(VALUES, 3, np.nan), padded_table(table, 10, 3))
    np.testing.assert_array_equal(found[:30], ops.edge_max(VALUES, table))


def test_neighbor_mean_and_its_gradient():
    rows, weights = ROWS.astype(np.float32), rng.random((30, 4), np.float32)
    mean, pull = jax.vjp(ops.neighbor_mean, rows)
    np.testing.assert_allclose(mean, rows.mean(axis=1), atol=1e-6)
    np.testing.assert_allclose(pull(weights)[0], np.repeat(weights[:, None], 5, 1) / 5, rtol=1e-6)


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
