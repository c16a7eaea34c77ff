"""Attention over each point's neighbours, with one weight for a group of channels.

Sums over the neighbours are written out. They then fuse into one loop, where XLA's own reduction of that axis takes
a CPU ten times as long.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Real

from pb_jax.ops.fusion import computed_once
from pb_jax.ops.masked import widened
from pb_jax.shapes import Array

_LOWEST = -1e30


def _columns(x: Float[Array, "*points neighbors channels"]) -> list[Float[Array, "*points channels"]]:
    return [widened(x[..., k, :]) for k in range(x.shape[-2])]


def _neighbor_sum(x: Float[Array, "*points neighbors channels"]) -> Float[Array, "*points channels"]:
    return computed_once(functools.reduce(jnp.add, _columns(x))).astype(x.dtype)


@functools.partial(jax.custom_vjp, nondiff_argnums=(1,))
def for_each_neighbor(x: Float[Array, "*points channels"], count: int) -> Float[Array, "*points {count} channels"]:
    """Repeat each point's features once for each of its neighbours.

    Args:
        x: The features.
        count: The number of neighbours.

    Returns:
        What broadcasting gives, with a gradient that is faster on a CPU.

    Example:
        >>> ops.for_each_neighbor(np.array([[1.0, 2.0]]), 2).tolist()
        [[[1.0, 2.0], [1.0, 2.0]]]
    """
    return jnp.broadcast_to(x[..., None, :], (*x.shape[:-1], count, x.shape[-1]))


for_each_neighbor.defvjp(lambda *args: (for_each_neighbor(*args), None), lambda _, __, grad: (_neighbor_sum(grad),))


def neighbor_mean(values: Float[Array, "*points neighbors channels"]) -> Float[Array, "*points channels"]:
    """Average gathered `values` over the neighbours.

    Args:
        values: A row for each neighbour of each point. A missing neighbour's row counts like any other.

    Returns:
        A row for each point.

    Example:
        >>> ops.neighbor_mean(np.array([[[1.0], [3.0]]])).tolist()
        [[2.0]]
    """
    return _summed(values, values.shape[-2]) / values.shape[-2]


@functools.partial(jax.custom_vjp, nondiff_argnums=(1,))
def _summed(x: Array, count: int) -> Array:
    return _neighbor_sum(x)


_summed.defvjp(lambda *args: (_summed(*args), None), lambda count, _, grad: (for_each_neighbor(grad, count),))


@jax.custom_vjp
def _softmax(scores: Array, valid: Array) -> Array:
    scores = computed_once(jnp.where(valid, scores, _LOWEST))
    highest = computed_once(functools.reduce(jnp.maximum, _columns(scores)))
    powers = jnp.where(valid, jnp.exp(scores - highest[..., None, :]), 0)
    return powers / jnp.maximum(_neighbor_sum(powers), 1e-9)[..., None, :]


def _softmax_backward(weights: Array, grad: Array) -> tuple[Array, None]:
    return computed_once(weights * (grad - _neighbor_sum(weights * grad)[..., None, :])), None


_softmax.defvjp(lambda *args: (_softmax(*args),) * 2, _softmax_backward)


@jax.jit
def neighbor_softmax(
    scores: Float[Array, "*points neighbors groups"], valid: Bool[Array, "*points neighbors"]
) -> Float[Array, "*points neighbors groups"]:
    """Turn attention scores into weights that sum to one over each point's neighbours.

    Args:
        scores: A score for each neighbour and group of channels.
        valid: Which neighbours exist.

    Returns:
        The weights. A missing neighbour gets zero, even where all are missing.

    Example:
        >>> ops.neighbor_softmax(np.zeros((3, 1)), np.array([True, True, False])).tolist()
        [[0.5], [0.5], [0.0]]
    """
    return _softmax(widened(scores), valid[..., None]).astype(scores.dtype)


def _members(channels: int, groups: int, interleaved: bool) -> Float[np.ndarray, "{channels} {groups}"]:
    """Return a matrix that is one where a channel belongs to a group."""
    return np.eye(groups)[np.arange(channels) % groups if interleaved else np.arange(channels) * groups // channels]


def _times(x: Real[Array, "*points channels"], matrix: Float[Array, "channels outputs"]) -> Array:
    return (x.reshape(-1, x.shape[-1]) @ jnp.asarray(matrix, jnp.result_type(x))).reshape(*x.shape[:-1], -1)


def group_sums(x: Float[Array, "*points channels"], groups: int) -> Float[Array, "*points {groups}"]:
    """Split the channels into consecutive groups, and sum each group.

    Args:
        x: The features.
        groups: The number of groups.

    Returns:
        The sums. They are computed as a matrix product, because a CPU reduces short axes slowly.

    Example:
        >>> ops.group_sums(np.array([1.0, 2.0, 3.0, 4.0]), 2).tolist()
        [3.0, 7.0]
    """
    return _times(x, _members(x.shape[-1], groups, False))


@jax.custom_vjp
def _weighted(weights: Array, values: Array) -> Array:
    return _neighbor_sum(weights * values)


_weighted.defvjp(
    lambda *args: (_weighted(*args), args),
    lambda saved, grad: (saved[1] * grad[..., None, :], saved[0] * grad[..., None, :]),
)


@functools.partial(jax.jit, static_argnames="interleaved")
def attend(
    weights: Float[Array, "*points neighbors groups"],
    values: Float[Array, "*points neighbors channels"],
    interleaved: bool = False,
) -> Float[Array, "*points channels"]:
    """Sum the features of each point's neighbours under attention weights.

    Args:
        weights: A weight for each neighbour and group of channels, as from `neighbor_softmax`.
        values: The neighbours' features, as from `gather`.
        interleaved: Whether channel c belongs to group c mod `groups`. By default a group's channels are consecutive.

    Returns:
        The weighted sums.

    Example:
        >>> ops.attend(np.array([[0.25], [0.75]]), np.array([[4.0, 0.0], [0.0, 4.0]])).tolist()
        [1.0, 3.0]
    """
    return _weighted(_times(weights, _members(values.shape[-1], weights.shape[-1], interleaved).T), values)
