"""Sparse convolution on voxels, by a table with one column for each offset of the kernel."""

import jax
import jax.numpy as jnp
from jaxtyping import Float, Integer

from pb_jax.ops.gather import gather
from pb_jax.ops.masked import widened
from pb_jax.shapes import Array, Features, SourceFeatures

_MOST_GATHERED = 2**28  # values at a time; a larger convolution takes its offsets in groups


def _in_groups(
    table: Integer[Array, "points kernel"], weights: Float[Array, "kernel channels outputs"]
) -> tuple[Integer[Array, "groups points kernel//groups"], Float[Array, "groups kernel//groups*channels outputs"]]:
    """Split the kernel's offsets into as few groups as memory allows."""
    offsets, channels, outputs = weights.shape
    fitting = (n for n in range(1, offsets) if offsets % n == 0 and table.size // n * channels <= _MOST_GATHERED)
    groups = next(fitting, offsets)
    return table.reshape(len(table), groups, -1).swapaxes(0, 1), weights.reshape(groups, -1, outputs)


def _convolve(features: Array, table: Array, weights: Array, other: Array | None = None) -> tuple[Array, Array | None]:
    """Return the convolution and, if `other` has a row for each point, the gathered rows' product with it."""

    def add(total: Array, group: tuple[Array, Array]) -> tuple[Array, Array | None]:
        rows = gather(features, group[0]).reshape(len(table), -1)
        return total + rows @ group[1], None if other is None else (other.T @ rows).T

    groups = _in_groups(table, weights)
    zeros = widened(jnp.zeros((len(table), weights.shape[2]), features.dtype))
    if len(groups[0]) == 1:
        total, products = add(zeros, (groups[0][0], groups[1][0]))
    else:
        total, products = jax.lax.scan(add, zeros, groups)
    return total.astype(features.dtype), products


@jax.custom_vjp
def _mirrored(features: Array, table: Array, weights: Array) -> Array:
    return _convolve(features, table, weights)[0]


def _mirrored_backward(saved: tuple[Array, Array, Array], grad: Array) -> tuple[Array, None, Array]:
    """Gather instead of scattering: if j is i's neighbour at an offset, i is j's at the opposite one."""
    features, table, weights = saved
    to_features, products = _convolve(grad, table, weights[::-1].swapaxes(1, 2), features)
    assert products is not None
    return to_features, None, products.reshape(len(weights), grad.shape[1], -1)[::-1].swapaxes(1, 2)


_mirrored.defvjp(lambda *args: (_mirrored(*args), args), _mirrored_backward)


@jax.jit
def submanifold_conv(
    features: Features, table: Integer[Array, "points kernel"], weights: Float[Array, "kernel channels outputs"]
) -> Float[Array, "points outputs"]:
    """Apply a sparse convolution whose outputs lie at the same voxels as its inputs.

    Args:
        features: The features of the occupied voxels.
        table: For each voxel, the row of the voxel at each offset of the kernel. The last column must be the offset
            opposite to the first, and so on inwards, as when an odd cube is listed in order.
        weights: A matrix for each offset.

    Returns:
        Each voxel's new features.

    Example:
        >>> table = np.array([[2, 0, 1], [0, 1, 2]])  # left, self and right of two voxels in a row
        >>> ops.submanifold_conv(np.array([[1.0], [2.0]]), table, np.array([[[100.0]], [[10.0]], [[1.0]]])).tolist()
        [[12.0], [120.0]]
    """
    return _mirrored(features, table, weights.astype(features.dtype))


@jax.jit
def strided_conv(
    features: SourceFeatures, table: Integer[Array, "points kernel"], weights: Float[Array, "kernel channels outputs"]
) -> Float[Array, "points outputs"]:
    """Apply a sparse convolution from one set of voxels to another, such as a coarser one.

    Args:
        features: The features of the source voxels.
        table: For each output voxel, the row of the source voxel at each offset of the kernel.
        weights: A matrix for each offset.

    Returns:
        The features of the output voxels.

    Example:
        >>> ops.strided_conv(np.array([[1.0], [2.0]]), np.array([[0, 1]]), np.array([[[10.0]], [[1.0]]])).tolist()
        [[12.0]]
    """
    return _convolve(features, table, weights.astype(features.dtype))[0]
