"""Reductions that ignore padding and stay finite, gradients included, when nothing is left."""

import jax
import jax.numpy as jnp
from jax import Array

NORM_EPSILON = 1e-5
_TINY = 1e-12  # a squared length below this has no direction


def widened(x: Array) -> Array:
    """At least float32, which sums and statistics need."""
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))


def dot3(a: Array, b: Array) -> Array:
    """The scalar product of 3-vectors. Written out, it fuses with its neighbours and keeps full precision."""
    return a[..., 0] * b[..., 0] + a[..., 1] * b[..., 1] + a[..., 2] * b[..., 2]


def safe_norm(vectors: Array) -> Array:
    """Length along the last axis, with gradient zero at the origin."""
    squared = dot3(vectors, vectors)
    return jnp.where(squared > _TINY, jnp.sqrt(jnp.where(squared > _TINY, squared, 1)), 0)


def unit(vectors: Array) -> Array:
    """Vectors scaled to length one. Zero stays zero."""
    length = safe_norm(vectors)[..., None]
    return jnp.where(length > 0, vectors / jnp.where(length > 0, length, 1), 0)


def masked_mean(values: Array, weights: Array) -> Array:
    """The mean of `values` under boolean or non-negative `weights`; zero if they are all zero."""
    total = weights.sum(dtype=values.dtype)
    return jnp.where(weights > 0, weights * values, 0).sum() / jnp.where(total > 0, total, 1)


def _column_mean(x: Array, mask: Array) -> Array:
    x = widened(x)
    return jnp.where(mask, x, 0).sum(0, keepdims=True) / jnp.maximum(mask.sum(dtype=x.dtype), 1)


@jax.custom_vjp
def _normalize(x: Array, mask: Array, scale: Array, bias: Array) -> tuple[Array, Array, Array]:
    mean = _column_mean(x, mask)
    variance = _column_mean(jnp.square(x - mean), mask)
    gain = scale * jax.lax.rsqrt(variance + NORM_EPSILON)
    return jnp.where(mask, (x - mean) * gain + bias, 0).astype(x.dtype), mean, variance


def _normalize_forward(x: Array, mask: Array, scale: Array, bias: Array) -> tuple[tuple, tuple]:
    y, mean, variance = _normalize(x, mask, scale, bias)
    return (y, mean, variance), (x, mask, scale, mean, variance)


def _normalize_backward(saved: tuple, grads: tuple) -> tuple[Array, None, Array, Array]:
    """The closed form: two column sums and one pass, where automatic differentiation makes several."""
    x, mask, scale, mean, variance = saved
    grad = grads[0]
    inverse = jax.lax.rsqrt(variance + NORM_EPSILON)
    standard = (x - mean) * inverse
    to_bias, to_scale = _column_mean(grad, mask), _column_mean(grad * standard, mask)
    to_x = jnp.where(mask, scale * inverse * (grad - to_bias - standard * to_scale), 0)
    count = mask.sum(dtype=mean.dtype)
    return to_x.astype(x.dtype), None, count * to_scale, count * to_bias


_normalize.defvjp(_normalize_forward, _normalize_backward)


@jax.jit
def masked_normalize(x: Array, mask: Array, scale: Array, bias: Array) -> tuple[Array, Array, Array]:
    """Batch norm of `x` [..., C] over the rows in `mask` [...], all packs and devices together.

    Returns the result, zero on padding, and the mean and biased variance [C], which carry no gradient.
    """
    y, mean, variance = _normalize(x.reshape(-1, x.shape[-1]), mask.reshape(-1, 1), scale[None], bias[None])
    return y.reshape(x.shape), jax.lax.stop_gradient(mean[0]), jax.lax.stop_gradient(variance[0])
