"""Kernel-point convolution (KPConv), rigid and deformable."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pb_jax.ops.fusion import computed_once
from pb_jax.ops.gather import gather, scatter_add
from pb_jax.ops.masked import masked_mean, safe_norm, widened

_FAR = 1e3  # in extents: where a missing neighbour is put
_LANES = 8
_REPULSION_REACH = 1.2  # in extents


def kernel_points(radius: float) -> np.ndarray:
    """The centre and 14 points [15, 3] at `radius`, evenly spread: the poles and two staggered hexagons.

    This is the least-energy arrangement of 14 mutually repelled points on a sphere.
    """
    angle = np.arange(12) * np.pi / 6
    height = 0.4554 * (-1.0) ** np.arange(12)
    ring = np.sqrt(1 - height**2)
    hexagons = np.column_stack([ring * np.cos(angle), ring * np.sin(angle), height])
    return (radius * np.vstack([[0, 0, 0], [0, 0, 1], [0, 0, -1], hexagons])).astype(np.float32)


def _squared_distances(offsets: Array, valid: Array, kernel: Array, extent: float) -> Array:
    """[N, P, K], in extents."""
    # Axis by axis: it vectorises over K, and distances never pass through a reduced-precision matrix product.
    kernel = jnp.expand_dims(kernel / extent, range(offsets.ndim - kernel.ndim))
    squared = jnp.zeros((), offsets.dtype)
    for axis in range(3):
        along = computed_once(jnp.where(valid, offsets[..., axis] / extent, _FAR))[..., None, :]
        squared += jnp.square(along - kernel[..., axis, None])
    return squared


@jax.jit
def kernel_influences(offsets: Array, valid: Array, kernel: Array, extent: float) -> Array:
    """max(0, 1 − ‖offset − kernel point‖ / extent) as [N, P, K], from [N, K, 3] and [N, K].

    `kernel` is [P, 3], or deformed for each point, [N, P, 3].
    """
    return computed_once(1 - jnp.sqrt(jnp.clip(_squared_distances(offsets, valid, kernel, extent), 1e-20, 1)))


@jax.jit
def deformation_penalty(
    offsets: Array, valid: Array, kernel: Array, extent: float, repelling: Array | None = None
) -> Array:
    """2·fit + repulsion: draws deformed kernel points [N, P, 3] to the nearest neighbour, and keeps them apart.

    They are repelled by fixed points: `repelling`, by default themselves without a gradient.
    """
    repelling = jax.lax.stop_gradient(kernel) if repelling is None else repelling
    nearest = jnp.argmin(_squared_distances(offsets, valid, kernel, extent), axis=-1)
    fit = jnp.square((jnp.take_along_axis(offsets, nearest[..., None], axis=-2) - kernel) / extent).sum(-1)
    apart = safe_norm((kernel[..., None, :] - repelling[..., None, :, :]) / extent)
    others = jnp.expand_dims(~np.eye(kernel.shape[-2], dtype=bool), range(kernel.ndim - 2))
    repulsion = jnp.where(others, jnp.square(jnp.maximum(_REPULSION_REACH - apart, 0)), 0).sum(-1)
    return masked_mean((2 * fit + repulsion).mean(-1), valid.any(-1))


@jax.custom_vjp
def _aggregate(features: Array, table: Array, influences: Array) -> Array:
    return influences @ gather(features, table)  # [N, P, C]


def _aggregate_backward(saved: tuple[Array, Array, Array], grad: Array) -> tuple[Array, None, Array]:
    """Keeps no [N, K, C] array from the forward pass."""
    features, table, influences = saved
    # A sum of P terms fuses into one loop; as a matrix product it would need the influences transposed.
    terms = (influences[:, p, :, None] * widened(grad[:, p, None]) for p in range(influences.shape[1]))
    to_features = scatter_add(len(features), table, functools.reduce(jnp.add, terms))
    return to_features.astype(features.dtype), None, grad @ gather(features, table).swapaxes(1, 2)


_aggregate.defvjp(lambda *args: (_aggregate(*args), args), _aggregate_backward)


@jax.jit
def kernel_point_conv(features: Array, table: Array, influences: Array, weights: Array) -> Array:
    """Convolves `features` [M, C] with `weights` [P, C, D] over `table` [N, K], giving [N, D]."""
    if spare := -features.shape[1] % _LANES:  # five input channels take twice as long as eight
        features, weights = (jnp.pad(features, ((0, 0), (0, spare))), jnp.pad(weights, ((0, 0), (0, spare), (0, 0))))
    aggregated = _aggregate(features, table, influences.astype(features.dtype))
    return aggregated.reshape(len(table), -1) @ weights.reshape(-1, weights.shape[-1]).astype(features.dtype)
