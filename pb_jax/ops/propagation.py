"""The weights with which a fine point takes features from its nearest coarse points."""

import functools
from typing import TypeAlias

import jax
import jax.numpy as jnp
from jaxtyping import Bool, Float, Real

from pb_jax.ops.gather import neighbor_offsets, weighted_sum
from pb_jax.ops.masked import dot, safe_norm, unit
from pb_jax.shapes import Array, Features, Offsets, Points, Scalar, SourceFeatures, Sources, Table, Valid, Weights

# Weights that go by distance alone take any leading axes, such as those of a whole batch.
_Offsets: TypeAlias = Real[Array, "*points neighbors 3"]
_Valid: TypeAlias = Bool[Array, "*points neighbors"]
_Weights: TypeAlias = Float[Array, "*points neighbors"]

_CLIPPED = 1e-6  # a sum of guided weights below this counts as zero; dividing by it would blow up gradients


def _normalized(weights: _Weights, valid: _Valid) -> _Weights:
    weights = jnp.where(valid, weights, 0)
    total = weights.sum(-1, keepdims=True)
    return weights / jnp.where(total > 0, total, 1)


@jax.jit
def standard_weights(offsets: _Offsets, valid: _Valid, cutoff: Scalar) -> _Weights:
    """Weigh each neighbour by 1 / (distance + cutoff), as Push-the-Boundary's standard propagation does on KPConv.

    Args:
        offsets: The vectors from each fine point to the coarse ones, nearest first, as from `neighbor_offsets`.
        valid: Which neighbours exist.
        cutoff: The distance beyond which a neighbour gets no weight, unless it is the nearest.

    Returns:
        Weights for `weighted_sum`. A point's weights sum to one, or to zero if it has no neighbour.

    Example:
        >>> offsets, valid = np.array([[[1.0, 0, 0], [0, 1, 0], [0, 0, 5]]]), np.ones((1, 3), bool)
        >>> ops.standard_weights(offsets, valid, cutoff=3.0).tolist()
        [[0.5, 0.5, 0.0]]
    """
    distance = safe_norm(offsets)
    near = (distance <= cutoff).at[..., 0].set(True)
    return _normalized(1 / (distance + cutoff), valid & near)


@jax.jit
def inverse_square_weights(offsets: _Offsets, valid: _Valid) -> _Weights:
    """Weigh each neighbour by its inverse squared distance, as PointNet++ does.

    Args:
        offsets: The vectors from each fine point to the coarse ones, nearest first, as from `neighbor_offsets`.
        valid: Which neighbours exist.

    Returns:
        Weights for `weighted_sum`. A point's weights sum to one, or to zero if it has no neighbour.

    Example:
        >>> print(ops.inverse_square_weights(np.array([[[1.0, 0, 0], [2, 0, 0]]]), np.ones((1, 2), bool)))
        [[0.8 0.2]]
    """
    return _normalized(1 / (dot(offsets, offsets) + 1e-8), valid)


@jax.jit
def inverse_distance_weights(offsets: _Offsets, valid: _Valid) -> _Weights:
    """Weigh each neighbour by its inverse distance, as Point Transformer does.

    Args:
        offsets: The vectors from each fine point to the coarse ones, nearest first, as from `neighbor_offsets`.
        valid: Which neighbours exist.

    Returns:
        Weights for `weighted_sum`. A point's weights sum to one, or to zero if it has no neighbour.

    Example:
        >>> print(ops.inverse_distance_weights(np.array([[[1.0, 0, 0], [4, 0, 0]]]), np.ones((1, 2), bool)))
        [[0.8 0.2]]
    """
    return _normalized(1 / (safe_norm(offsets) + 1e-8), valid)


def _guided_weights_of_point(
    offsets: Real[Array, "neighbors 3"],
    valid: Bool[Array, " neighbors"],
    boundary: Scalar,
    direction: Real[Array, "3"],
    radius: Scalar,
    alpha: Scalar,
) -> Float[Array, " neighbors"]:
    """Compute equations 2 and 3 of the paper for one point."""
    distance = safe_norm(offsets)
    cosine = dot(unit(offsets), direction[None])
    weights = jnp.exp(-distance / radius) + alpha * jnp.exp(boundary - 1) * cosine
    weights = jnp.where(valid, jnp.maximum(weights, 0), 0)
    # If every weight clips, the spatial term alone decides. It is shifted so that it cannot underflow.
    spatial = jnp.exp(jnp.where(valid, distance[0] - distance, 0) / radius)
    return _normalized(jnp.where(weights.sum() > _CLIPPED, weights, spatial), valid)


@functools.partial(jax.jit, static_argnames="normalize")
def guided_weights(
    offsets: Offsets,
    valid: Valid,
    boundary: Real[Array, " points"],
    directions: Points,
    radius: Scalar,
    alpha: Scalar = 1.0,
    normalize: bool = True,
) -> Weights:
    """Weigh each neighbour by its nearness and by how far it lies in the point's direction, away from the boundary.

    The weight is max(0, exp(−distance / radius) + alpha · exp(boundary − 1) · cosine), as in Push-the-Boundary.
    Where that is zero for all of a point's neighbours, the first term alone decides.

    Args:
        offsets: The vectors from each fine point to the coarse ones, nearest first, as from `neighbor_offsets`.
        valid: Which neighbours exist.
        boundary: Each fine point's probability of lying on a boundary.
        directions: Each fine point's direction from the nearest boundary into its object.
        radius: The distance over which the spatial term falls to 1/e, in the unit of the coordinates.
        alpha: The weight of the direction's term.
        normalize: Whether to scale the directions to length one. Otherwise a longer one pulls harder.

    Returns:
        Weights for `weighted_sum`. A point's weights sum to one, or to zero if it has no neighbour.

    Example:
        >>> offsets, valid = np.array([[[1.0, 0, 0], [-1, 0, 0]]]), np.ones((1, 2), bool)
        >>> ops.guided_weights(offsets, valid, np.ones(1), np.array([[1.0, 0, 0]]), radius=1.0).tolist()
        [[1.0, 0.0]]
    """
    per_point = jax.vmap(_guided_weights_of_point, in_axes=(0, 0, 0, 0, None, None))
    return per_point(offsets, valid, boundary, unit(directions) if normalize else directions, radius, alpha)


@jax.jit
def guided_propagation(
    coarse_features: SourceFeatures,
    coarse_points: Sources,
    fine_points: Points,
    table: Table,
    boundary: Real[Array, " points"],
    directions: Points,
    radius: Scalar,
    alpha: Scalar = 1.0,
) -> Features:
    """Interpolate features from coarse points to fine ones, favouring those on the fine point's side of a boundary.

    Args:
        coarse_features: The features of the coarse points.
        coarse_points: Their coordinates.
        fine_points: The coordinates of the points that get features.
        table: The rows of each fine point's neighbours among the coarse points, nearest first.
        boundary: Each fine point's probability of lying on a boundary.
        directions: Each fine point's direction from the nearest boundary into its object.
        radius: The distance over which the spatial term falls to 1/e, in the unit of the coordinates.
        alpha: The weight of the direction's term.

    Returns:
        The features of the fine points, summed under `guided_weights`.

    Example:
        >>> features, coarse = np.array([[10.0], [20.0]]), np.array([[-1.0, 0, 0], [1, 0, 0]])
        >>> fine, table, inward = np.zeros((1, 3)), np.array([[0, 1]]), np.array([[1.0, 0, 0]])
        >>> ops.guided_propagation(features, coarse, fine, table, np.ones(1), inward, radius=1.0).tolist()
        [[20.0]]
    """
    offsets, valid = neighbor_offsets(fine_points, coarse_points, table)
    weights = guided_weights(offsets, valid, boundary, directions, radius, alpha)
    return weighted_sum(coarse_features, table, weights)
