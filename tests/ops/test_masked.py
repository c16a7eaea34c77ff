import jax
import numpy as np
import pytest

from pb_jax import ops


@pytest.mark.parametrize("components", [1, 2, 3, 4, 64])
def test_lengths_and_unit_vectors_read_every_component(components):
    vectors = np.random.default_rng(0).standard_normal((5, components)).astype(np.float32)
    vectors[0] = 0
    lengths = np.linalg.norm(vectors, axis=-1)
    directions = vectors / np.where(lengths > 0, lengths, 1)[:, None]
    np.testing.assert_allclose(jax.jit(ops.safe_norm)(vectors), lengths, rtol=1e-6)
    np.testing.assert_allclose(jax.jit(ops.unit)(vectors), directions, rtol=1e-6)
    np.testing.assert_allclose(jax.jit(jax.grad(lambda v: ops.safe_norm(v).sum()))(vectors), directions, rtol=1e-6)


def test_three_components_need_no_reduction():
    assert "reduce" not in str(jax.make_jaxpr(ops.unit)(np.ones((5, 3))))


def test_rms_normalize_scales_each_row_by_itself_and_leaves_zeros():
    x, weights = np.random.default_rng(0).standard_normal((2, 2, 7, 5), np.float32)
    x[0, 0] = 0
    scale = 1 / np.sqrt(np.square(x).mean(-1, keepdims=True) + 1e-3)
    y, pull = jax.vjp(ops.rms_normalize, x)
    np.testing.assert_allclose(y, x * scale, rtol=1e-5)
    expected = scale * weights - x * scale**3 * (x * weights).mean(-1, keepdims=True)
    np.testing.assert_allclose(pull(weights)[0], expected, rtol=1e-4, atol=1e-6)
