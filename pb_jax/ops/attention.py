"""Attention over each point's K neighbours, with one weight for a group of channels.

Sums over K are written out. They then fuse into one loop, where XLA's own reduction of that axis takes a CPU
ten times as long.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pb_jax.ops.fusion import computed_once
from pb_jax.ops.masked import widened

_LOWEST = -1e30


def _columns(x: Array) -> list[Array]:
    return [widened(x[..., k, :]) for k in range(x.shape[-2])]


def _neighbor_sum(x: Array) -> Array:
    return computed_once(functools.reduce(jnp.add, _columns(x))).astype(x.dtype)


@functools.partial(jax.custom_vjp, nondiff_argnums=(1,))
def for_each_neighbor(x: Array, count: int) -> Array:
    """`x` [..., C], repeated to [..., count, C]."""
    return jnp.broadcast_to(x[..., None, :], (*x.shape[:-1], count, x.shape[-1]))


for_each_neighbor.defvjp(lambda *args: (for_each_neighbor(*args), None), lambda _, __, grad: (_neighbor_sum(grad),))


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
def neighbor_softmax(scores: Array, valid: Array) -> Array:
    """Softmax of `scores` [..., K, G] over the neighbours that are `valid` [..., K]; zeros where none is."""
    return _softmax(widened(scores), valid[..., None]).astype(scores.dtype)


def _members(channels: int, groups: int, interleaved: bool) -> np.ndarray:
    """[C, G]: one where a channel belongs to a group."""
    return np.eye(groups)[np.arange(channels) % groups if interleaved else np.arange(channels) * groups // channels]


def _times(x: Array, matrix: np.ndarray) -> Array:
    return (x.reshape(-1, x.shape[-1]) @ jnp.asarray(matrix, x.dtype)).reshape(*x.shape[:-1], -1)


def group_sums(x: Array, groups: int) -> Array:
    """Sums [..., G] over contiguous channels of `x` [..., C]. As a product: a CPU reduces short axes slowly."""
    return _times(x, _members(x.shape[-1], groups, False))


@jax.custom_vjp
def _weighted(weights: Array, values: Array) -> Array:
    return _neighbor_sum(weights * values)


_weighted.defvjp(
    lambda *args: (_weighted(*args), args),
    lambda saved, grad: (saved[1] * grad[..., None, :], saved[0] * grad[..., None, :]),
)


@functools.partial(jax.jit, static_argnames="interleaved")
def attend(weights: Array, values: Array, interleaved: bool = False) -> Array:
    """Σ_k weights[..., k, g] · values[..., k, c], giving [..., C].

    Channel c belongs to group c mod G if `interleaved`, and otherwise groups are contiguous.
    """
    return _weighted(_times(weights, _members(values.shape[-1], weights.shape[-1], interleaved).T), values)
