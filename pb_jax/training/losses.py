"""The three losses, on plain arrays with any leading axes. Each is a mean, and zero over no points."""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import optax
from jax import Array

from pb_jax.data.batch import Targets
from pb_jax.models.streams import Outputs
from pb_jax.ops import masked_mean


class Losses(NamedTuple):
    total: Array
    semantic: Array
    boundary: Array
    direction: Array


def _cleared(values: Array, mask: Array) -> Array:
    # Before the loss and not only after it: a NaN on padding would reach the gradient through 0 × NaN.
    return jnp.where(mask[..., None], values, 0)


def semantic_loss(logits: Array, labels: Array, mask: Array, class_weights: Sequence[float] | None = None) -> Array:
    """Cross entropy of `logits` [..., classes] over the points in `mask` whose label is not negative."""
    mask = mask & (labels >= 0)
    labels = jnp.where(mask, labels, 0)
    entropy = optax.softmax_cross_entropy_with_integer_labels(_cleared(logits, mask), labels)
    return masked_mean(
        entropy, mask if class_weights is None else mask * jnp.array(class_weights, entropy.dtype)[labels]
    )


def boundary_loss(logits: Array, boundary: Array, mask: Array, beta: float = 0.6) -> Array:
    """Binary cross entropy of `logits` [..., 2], weighted β on boundary points and 1 − β elsewhere."""
    logits, on_boundary = _cleared(logits, mask), boundary != 0
    entropy = optax.sigmoid_binary_cross_entropy(logits[..., 1] - logits[..., 0], on_boundary)
    return masked_mean(entropy, jnp.where(mask, jnp.where(on_boundary, beta, 1 - beta), 0))


def direction_loss(directions: Array, targets: Array, mask: Array) -> Array:
    """Squared error of `directions` [..., 3], averaged over points and components."""
    return masked_mean(optax.squared_error(_cleared(directions, mask), _cleared(targets, mask)).mean(-1), mask)


def total_loss(
    outputs: Outputs,
    targets: Targets,
    mask: Array,
    beta: float = 0.6,
    lambda1: float = 3.0,
    lambda2: float = 0.3,
    class_weights: Sequence[float] | None = None,
) -> Losses:
    """L = L_S + λ1·L_B + λ2·L_D. Ignored points enter none of them; a stream that is off adds zero."""
    mask = mask & (targets.labels >= 0)
    semantic = semantic_loss(outputs.semantic, targets.labels, mask, class_weights)
    boundary = direction = jnp.zeros_like(semantic)
    if outputs.boundary is not None:
        boundary = boundary_loss(outputs.boundary, targets.boundary, mask, beta)
    if outputs.direction is not None:
        direction = direction_loss(outputs.direction, targets.direction, mask & targets.has_direction)
    return Losses(semantic + lambda1 * boundary + lambda2 * direction, semantic, boundary, direction)
