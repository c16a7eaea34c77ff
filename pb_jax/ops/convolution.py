"""Kernel-point convolution (KPConv), rigid and deformable."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Real

from pb_jax.ops.fusion import computed_once
from pb_jax.ops.gather import gather, scatter_add
from pb_jax.ops.masked import masked_mean, safe_norm, widened
from pb_jax.shapes import Array, Scalar, SourceFeatures, Table

_FAR = 1e3  # in extents: where a missing neighbour is put
_LANES = 8
_REPULSION_REACH = 1.2  # in extents


def kernel_points(radius: float | int) -> Float[np.ndarray, "15 3"]:
    """Return the 15 points of a KPConv kernel: the centre, and 14 that are evenly spread on a sphere.

    Args:
        radius: The sphere's radius.

    Returns:
        The centre, the poles and two staggered hexagons, which is how 14 points that repel each other settle.

    Example:
        >>> ops.kernel_points(2.0)[:3].tolist()
        [[0.0, 0.0, 0.0], [0.0, 0.0, 2.0], [0.0, 0.0, -2.0]]
    """
    angle = np.arange(12) * np.pi / 6
    height = 0.4554 * (-1.0) ** np.arange(12)
    ring = np.sqrt(1 - height**2)
    hexagons = np.column_stack([ring * np.cos(angle), ring * np.sin(angle), height])
    return (radius * np.vstack([[0, 0, 0], [0, 0, 1], [0, 0, -1], hexagons])).astype(np.float32)


def _squared_distances(
    offsets: Array, valid: Array, kernel: Array, extent: Scalar
) -> Float[Array, "*points kernel neighbors"]:
    """Return the squared distance from each kernel point to each neighbour, in extents."""
    # Axis by axis: it vectorises over neighbours, and no distance passes through a reduced-precision matrix product.
    kernel = jnp.expand_dims(kernel / extent, range(offsets.ndim - kernel.ndim))
    squared = jnp.zeros((), offsets.dtype)
    for axis in range(offsets.shape[-1]):
        along = computed_once(jnp.where(valid, offsets[..., axis] / extent, _FAR))[..., None, :]
        squared += jnp.square(along - kernel[..., axis, None])
    return squared


@jax.jit
def kernel_influences(
    offsets: Real[Array, "*points neighbors 3"],
    valid: Bool[Array, "*points neighbors"],
    kernel: Real[Array, "kernel 3"] | Real[Array, "*points kernel 3"],
    extent: Scalar,
) -> Float[Array, "*points kernel neighbors"]:
    """Compute how strongly each point of a KPConv kernel responds to each neighbour.

    Args:
        offsets: The vectors from each point to its neighbours, as from `neighbor_offsets`.
        valid: Which neighbours exist.
        kernel: One kernel for all points, or a deformed one for each.
        extent: The distance at which a kernel point's influence ends, in the unit of `offsets`.

    Returns:
        max(0, 1 − ‖offset − kernel point‖ / extent), and zero for a missing neighbour.

    Example:
        >>> offsets, valid = np.array([[[0.5, 0, 0], [2, 0, 0]]]), np.ones((1, 2), bool)
        >>> ops.kernel_influences(offsets, valid, kernel=np.zeros((1, 3)), extent=1.0).tolist()
        [[[0.5, 0.0]]]
    """
    return computed_once(1 - jnp.sqrt(jnp.clip(_squared_distances(offsets, valid, kernel, extent), 1e-20, 1)))


@jax.jit
def deformation_penalty(
    offsets: Real[Array, "*points neighbors 3"],
    valid: Bool[Array, "*points neighbors"],
    kernel: Float[Array, "*points kernel 3"],
    extent: Scalar,
    repelling: Float[Array, "*points kernel 3"] | None = None,
) -> Float[Array, ""]:
    """Compute deformable KPConv's regulariser, which keeps kernel points near the cloud and apart from each other.

    Args:
        offsets: The vectors from each point to its neighbours, as from `neighbor_offsets`.
        valid: Which neighbours exist.
        kernel: Each point's deformed kernel.
        extent: The distance at which a kernel point's influence ends, in the unit of `offsets`.
        repelling: The points that push the kernel's apart. By default the kernel's own, held fixed.

    Returns:
        The mean over kernel points of twice the squared distance to the nearest neighbour, plus the repulsion.
        Points without neighbours are left out.

    Example:
        >>> offsets, valid = np.array([[[0.5, 0, 0], [2, 0, 0]]]), np.ones((1, 2), bool)
        >>> float(ops.deformation_penalty(offsets, valid, kernel=np.zeros((1, 1, 3)), extent=1.0))
        0.5
    """
    repelling = jax.lax.stop_gradient(kernel) if repelling is None else repelling
    nearest = jnp.argmin(_squared_distances(offsets, valid, kernel, extent), axis=-1)
    fit = jnp.square((jnp.take_along_axis(offsets, nearest[..., None], axis=-2) - kernel) / extent).sum(-1)
    apart = safe_norm((kernel[..., None, :] - repelling[..., None, :, :]) / extent)
    others = jnp.expand_dims(~np.eye(kernel.shape[-2], dtype=bool), range(kernel.ndim - 2))
    repulsion = jnp.where(others, jnp.square(jnp.maximum(_REPULSION_REACH - apart, 0)), 0).sum(-1)
    return masked_mean((2 * fit + repulsion).mean(-1), valid.any(-1))


@jax.custom_vjp
def _aggregate(features: SourceFeatures, table: Table, influences: Array) -> Float[Array, "points kernel channels"]:
    return influences @ gather(features, table)


def _aggregate_backward(saved: tuple[Array, Array, Array], grad: Array) -> tuple[Array, None, Array]:
    """Gather again, so that no [points, neighbors, channels] array is kept from the forward pass."""
    features, table, influences = saved
    # A sum over kernel points fuses into one loop; as a matrix product it would need the influences transposed.
    terms = (influences[:, p, :, None] * widened(grad[:, p, None]) for p in range(influences.shape[1]))
    to_features = scatter_add(len(features), table, functools.reduce(jnp.add, terms))
    return to_features.astype(features.dtype), None, grad @ gather(features, table).swapaxes(1, 2)


_aggregate.defvjp(lambda *args: (_aggregate(*args), args), _aggregate_backward)


@jax.jit
def kernel_point_conv(
    features: SourceFeatures,
    table: Table,
    influences: Float[Array, "points kernel neighbors"],
    weights: Float[Array, "kernel channels outputs"],
) -> Float[Array, "points outputs"]:
    """Apply a kernel-point convolution (KPConv).

    Args:
        features: The features of the source points.
        table: The rows of each point's neighbours in `features`.
        influences: The result of `kernel_influences` for the same neighbours.
        weights: A matrix for each kernel point.

    Returns:
        Each point's new features.

    Example:
        >>> features, table, influences = np.array([[2.0], [4.0]]), np.array([[0, 1]]), np.array([[[1.0, 0.5]]])
        >>> ops.kernel_point_conv(features, table, influences, weights=np.array([[[1.0, -1.0]]])).tolist()
        [[4.0, -4.0]]
    """
    if spare := -features.shape[1] % _LANES:  # five input channels take twice as long as eight
        features, weights = (jnp.pad(features, ((0, 0), (0, spare))), jnp.pad(weights, ((0, 0), (0, spare), (0, 0))))
    aggregated = _aggregate(features, table, influences.astype(features.dtype))
    return aggregated.reshape(len(table), -1) @ weights.reshape(-1, weights.shape[-1]).astype(features.dtype)
