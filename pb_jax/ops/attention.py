"""Attention over each point's K neighbours, with one weight for a group of channels."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pb_jax.ops.fusion import computed_once
from pb_jax.ops.masked import widened

_LOWEST = -1e30


@jax.jit
def neighbor_softmax(scores: Array, valid: Array) -> Array:
    """Softmax of `scores` [..., K, G] over the neighbours that are `valid` [..., K]; zeros where none is."""
    wide = computed_once(jnp.where(valid[..., None], widened(scores), _LOWEST))
    return computed_once(jnp.where(valid[..., None], jax.nn.softmax(wide, axis=-2), 0)).astype(scores.dtype)


def group_sums(x: Array, groups: int) -> Array:
    """Sums [..., G] over contiguous channels of `x` [..., C]. As a product: a CPU reduces short axes slowly."""
    members = np.repeat(np.eye(groups), x.shape[-1] // groups, axis=0)
    return (x.reshape(-1, x.shape[-1]) @ jnp.asarray(members, x.dtype)).reshape(*x.shape[:-1], groups)


def attend(weights: Array, values: Array, interleaved: bool = False) -> Array:
    """Σ_k weights[..., k, g] · values[..., k, c], giving [..., C].

    Channel c belongs to group c mod G if `interleaved`, and otherwise groups are contiguous.
    """
    groups, channels = weights.shape[-1], values.shape[-1]
    group = np.arange(channels) % groups if interleaved else np.arange(channels) // (channels // groups)
    # Spread by a product, whose transpose sums the groups as in `group_sums`.
    spread = weights.reshape(-1, groups) @ jnp.asarray(np.eye(groups)[:, group], weights.dtype)
    return widened(spread.reshape(values.shape) * values).sum(axis=-2).astype(values.dtype)
