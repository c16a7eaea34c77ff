"""Reductions that ignore padding and stay finite, gradients included, when nothing is left."""

import jax
import jax.numpy as jnp
from jaxtyping import Bool, Float, Real, Shaped

from pb_jax.shapes import Array, Features

NORM_EPSILON = 1e-5
_RMS_EPSILON = 1e-3
_TINY = 1e-12  # a squared length below this has no direction


def widened(x: Shaped[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Return `x` in float32, or wider if it is wider, as sums and statistics need."""
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))


def dot(a: Real[Array, "*#points components"], b: Real[Array, "*#points components"]) -> Real[Array, "*points"]:
    """Return the scalar products along the last axis, in full precision on every device."""
    if a.shape[-1] == b.shape[-1] == 3:  # written out, it fuses with the operations around it
        return a[..., 0] * b[..., 0] + a[..., 1] * b[..., 1] + a[..., 2] * b[..., 2]
    return (a * b).sum(-1)


def safe_norm(vectors: Real[Array, "*points components"]) -> Float[Array, "*points"]:
    """Return the length of each vector, with a gradient that stays finite at the origin.

    Args:
        vectors: Vectors along the last axis, with any number of components.

    Returns:
        The lengths. A length of 1e-6 or less counts as zero, and so does its gradient.

    Example:
        >>> ops.safe_norm(np.array([[3.0, 4.0], [0.0, 0.0]])).tolist()
        [5.0, 0.0]
    """
    squared = dot(vectors, vectors)
    return jnp.where(squared > _TINY, jnp.sqrt(jnp.where(squared > _TINY, squared, 1)), 0)


def unit(vectors: Real[Array, "*points components"]) -> Float[Array, "*points components"]:
    """Scale each vector to length one.

    Args:
        vectors: Vectors along the last axis, with any number of components.

    Returns:
        The unit vectors, and zeros where `safe_norm` is zero.

    Example:
        >>> ops.unit(np.array([[0.0, 0.0, -2.0], [0.0, 0.0, 0.0]])).tolist()
        [[0.0, 0.0, -1.0], [0.0, 0.0, 0.0]]
    """
    length = safe_norm(vectors)[..., None]
    return jnp.where(length > 0, vectors / jnp.where(length > 0, length, 1), 0)


def masked_mean(values: Float[Array, "*points"], weights: Shaped[Array, "*points"]) -> Float[Array, ""]:
    """Average the values that a mask or weights select.

    Args:
        values: The values. Those of weight zero may be anything, NaN included.
        weights: A mask, or weights that are not negative.

    Returns:
        The weighted mean, or zero if all weights are zero.

    Example:
        >>> float(ops.masked_mean(np.array([1.0, 3.0, np.nan]), np.array([True, True, False])))
        2.0
    """
    total = weights.sum(dtype=values.dtype)
    return jnp.where(weights > 0, weights * values, 0).sum() / jnp.where(total > 0, total, 1)


def _column_mean(x: Features, mask: Bool[Array, "points 1"]) -> Float[Array, "1 channels"]:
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
    """Use the closed form: two column sums and one pass, where automatic differentiation makes several."""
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
def masked_normalize(
    x: Float[Array, "*points channels"],
    mask: Bool[Array, "*points"],
    scale: Float[Array, " channels"],
    bias: Float[Array, " channels"],
) -> tuple[Float[Array, "*points channels"], Float[Array, " channels"], Float[Array, " channels"]]:
    """Apply batch normalisation, with statistics of the real points of all packs and devices together.

    Args:
        x: The features.
        mask: False on padding.
        scale: The deviation that each channel gets.
        bias: The mean that each channel gets.

    Returns:
        The normalised features, which are zero on padding, and the mean and biased variance of `x`, which carry no
        gradient.

    Example:
        >>> x, mask = np.array([[1.0], [5.0], [99.0]]), np.array([True, True, False])
        >>> y, mean, variance = ops.masked_normalize(x, mask, scale=np.ones(1), bias=np.zeros(1))
        >>> y.round(3).tolist(), mean.tolist(), variance.tolist()
        ([[-1.0], [1.0], [0.0]], [3.0], [4.0])
    """
    y, mean, variance = _normalize(x.reshape(-1, x.shape[-1]), mask.reshape(-1, 1), scale[None], bias[None])
    return y.reshape(x.shape), jax.lax.stop_gradient(mean[0]), jax.lax.stop_gradient(variance[0])


def _inverse_rms(x: Array) -> Array:
    return jax.lax.rsqrt(jnp.square(x).mean(1, keepdims=True) + _RMS_EPSILON)


@jax.custom_vjp
def _rms_normalize(x: Array) -> Array:
    return x * _inverse_rms(x)


def _rms_backward(saved: tuple[Array, Array], grad: Array) -> tuple[Array]:
    y, gain = saved
    return (gain * (grad - y * (grad * y).mean(1, keepdims=True)),)


_rms_normalize.defvjp(lambda x: (x * _inverse_rms(x), (x * _inverse_rms(x), _inverse_rms(x))), _rms_backward)


@jax.jit
def rms_normalize(x: Float[Array, "*points channels"]) -> Float[Array, "*points channels"]:
    """Scale each point's features to a root mean square of one. Unlike batch norm, it looks at no other point.

    Args:
        x: The features.

    Returns:
        The scaled features.

    Example:
        >>> ops.rms_normalize(np.array([[30.0, -30.0]])).round(3).tolist()
        [[1.0, -1.0]]
    """
    # As a matrix: with a pack axis, the CPU's reduction takes four times as long.
    return _rms_normalize(widened(x).reshape(-1, x.shape[-1])).reshape(x.shape).astype(x.dtype)
