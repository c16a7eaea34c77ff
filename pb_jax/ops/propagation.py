"""The weights with which a fine point takes features from its nearest coarse points.

`offsets` [N, K, 3] run from the fine point to the coarse ones, nearest first; `valid` [N, K] says which exist.
Every function returns weights [N, K] whose rows sum to one, or to zero where a point has no neighbour.
"""

import functools

import jax
import jax.numpy as jnp
from jax import Array

from pb_jax.ops.gather import neighbor_offsets, weighted_sum
from pb_jax.ops.masked import dot3, safe_norm, unit

_CLIPPED = 1e-6  # a sum of guided weights below this counts as zero; dividing by it would blow up gradients


def _normalized(weights: Array, valid: Array) -> Array:
    weights = jnp.where(valid, weights, 0)
    total = weights.sum(-1, keepdims=True)
    return weights / jnp.where(total > 0, total, 1)


@jax.jit
def standard_weights(offsets: Array, valid: Array, cutoff: float) -> Array:
    """Standard propagation: 1 / (distance + cutoff) within `cutoff`. The nearest point always counts."""
    distance = safe_norm(offsets)
    near = (distance <= cutoff).at[..., 0].set(True)
    return _normalized(1 / (distance + cutoff), valid & near)


@jax.jit
def inverse_square_weights(offsets: Array, valid: Array) -> Array:
    """PointNet++'s propagation: the inverse squared distance."""
    return _normalized(1 / (dot3(offsets, offsets) + 1e-8), valid)


@jax.jit
def inverse_distance_weights(offsets: Array, valid: Array) -> Array:
    """Point Transformer's propagation."""
    return _normalized(1 / (safe_norm(offsets) + 1e-8), valid)


def _guided_weights_of_point(
    offsets: Array, valid: Array, boundary: Array, direction: Array, radius: float, alpha: float
) -> Array:
    """Equations 2 and 3 of the paper for one point: offsets [K, 3], valid [K], boundary [], direction [3]."""
    distance = safe_norm(offsets)
    cosine = dot3(unit(offsets), direction)
    weights = jnp.exp(-distance / radius) + alpha * jnp.exp(boundary - 1) * cosine
    weights = jnp.where(valid, jnp.maximum(weights, 0), 0)
    # If every weight clips, the spatial term alone decides. It is shifted so that it cannot underflow.
    spatial = jnp.exp(jnp.where(valid, distance[0] - distance, 0) / radius)
    return _normalized(jnp.where(weights.sum() > _CLIPPED, weights, spatial), valid)


@functools.partial(jax.jit, static_argnames="normalize")
def guided_weights(
    offsets: Array,
    valid: Array,
    boundary: Array,
    directions: Array,
    radius: float,
    alpha: float = 1.0,
    normalize: bool = True,
) -> Array:
    """Guided propagation, from each fine point's `boundary` probability [N] and `directions` [N, 3].

    With `normalize` off, a direction's length scales its pull.
    """
    per_point = jax.vmap(_guided_weights_of_point, in_axes=(0, 0, 0, 0, None, None))
    return per_point(offsets, valid, boundary, unit(directions) if normalize else directions, radius, alpha)


@jax.jit
def guided_propagation(
    coarse_features: Array,
    coarse_points: Array,
    fine_points: Array,
    table: Array,
    boundary: Array,
    directions: Array,
    radius: float,
    alpha: float = 1.0,
) -> Array:
    """Carries `coarse_features` [M, C] to the N fine points over `table` [N, K], giving [N, C]."""
    offsets, valid = neighbor_offsets(fine_points, coarse_points, table)
    weights = guided_weights(offsets, valid, boundary, directions, radius, alpha)
    return weighted_sum(coarse_features, table, weights)
