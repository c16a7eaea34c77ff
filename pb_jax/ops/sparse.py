"""Sparse convolution on voxels, by a table with one column for each offset of the kernel."""

import jax
import jax.numpy as jnp
from jax import Array

from pb_jax.ops.gather import gather
from pb_jax.ops.masked import widened

_MOST_GATHERED = 2**28  # values at a time; a larger convolution takes its offsets in groups


def _in_groups(table: Array, weights: Array) -> tuple[Array, Array]:
    """Tables [groups, N, k] and weights [groups, k·C, D]."""
    offsets, channels, outputs = weights.shape
    fitting = (n for n in range(1, offsets) if offsets % n == 0 and table.size // n * channels <= _MOST_GATHERED)
    groups = next(fitting, offsets)
    return table.reshape(len(table), groups, -1).swapaxes(0, 1), weights.reshape(groups, -1, outputs)


def _convolve(features: Array, table: Array, weights: Array, other: Array | None = None) -> tuple[Array, Array | None]:
    """The convolution [N, D] and, from the same gathered rows, their product [K·C, E] with `other` [N, E]."""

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
    """If j is i's neighbour at an offset, i is j's at the opposite one: so one gather and no scatter."""
    features, table, weights = saved
    to_features, products = _convolve(grad, table, weights[::-1].swapaxes(1, 2), features)
    assert products is not None
    return to_features, None, products.reshape(len(weights), grad.shape[1], -1)[::-1].swapaxes(1, 2)


_mirrored.defvjp(lambda *args: (_mirrored(*args), args), _mirrored_backward)


@jax.jit
def submanifold_conv(features: Array, table: Array, weights: Array) -> Array:
    """Convolves `features` [N, C] with `weights` [K, C, D] at their own sites, giving [N, D].

    `table` [N, K] must list the offsets of an odd cube in order, so that column K − 1 − k mirrors column k.
    """
    return _mirrored(features, table, weights.astype(features.dtype))


@jax.jit
def strided_conv(features: Array, table: Array, weights: Array) -> Array:
    """Convolves `features` [M, C] with `weights` [K, C, D] over any `table` [N, K], giving [N, D]."""
    return _convolve(features, table, weights.astype(features.dtype))[0]
