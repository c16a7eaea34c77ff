"""The losses, on plain arrays with any leading axes. Each is a mean, and zero over no points."""

import itertools
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from pb_jax.data.batch import Level, Targets
from pb_jax.models.streams import Outputs
from pb_jax.ops import gather, masked_mean, per_pack
from pb_jax.ops.gather import scatter_add


class Losses(NamedTuple):
    """The loss of Push-the-Boundary, and its three terms before they are weighted."""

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
        entropy,
        mask
        if class_weights is None or not len(class_weights)
        else mask * jnp.array(class_weights, entropy.dtype)[labels],
    )


def jaccard_loss(logits: Array, labels: Array, mask: Array) -> Array:
    """One minus the soft IoU of `logits` [..., classes], averaged over the classes that occur."""
    classes, mask = logits.shape[-1], mask & (labels >= 0)
    predicted, true = jax.nn.softmax(_cleared(logits, mask)), jax.nn.one_hot(labels, classes, dtype=logits.dtype)
    predicted, true = (_cleared(chances, mask).reshape(-1, classes) for chances in (predicted, true))
    both = (predicted * true).sum(0)
    return masked_mean(1 - both / jnp.maximum((predicted + true).sum(0) - both, 1), true.any(0))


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
    jaccard: float = 0.0,
) -> Losses:
    """L = L_S + λ1·L_B + λ2·L_D, with `jaccard` times the soft IoU loss in L_S.

    Ignored points enter none of them; a stream that is off adds zero.
    """
    mask = mask & (targets.labels >= 0)
    semantic = semantic_loss(outputs.semantic, targets.labels, mask, class_weights)
    if jaccard:
        semantic += jaccard * jaccard_loss(outputs.semantic, targets.labels, mask)
    boundary = direction = jnp.zeros_like(semantic)
    if outputs.boundary is not None:
        boundary = boundary_loss(outputs.boundary, targets.boundary, mask, beta)
    if outputs.direction is not None:
        direction = direction_loss(outputs.direction, targets.direction, mask & targets.has_direction)
    return Losses(semantic + lambda1 * boundary + lambda2 * direction, semantic, boundary, direction)


def level_labels(labels: Array, levels: Sequence[Level], classes: int) -> list[Array]:
    """Labels [B, N] on each of `levels`, from those of the first.

    A cell takes the majority of all level-0 points under it, with "ignored" as one more class that loses ties.
    Where levels are subsets and so have no `parent`, a point keeps its own label.
    """
    carried, votes = [labels], jax.nn.one_hot(jnp.where(labels < 0, classes, labels), classes + 1)
    for finer, level in itertools.pairwise(levels):
        if finer.parent is None:
            carried.append(per_pack(gather, labels, level.anchor[..., 0]))
        else:
            rows = level.mask.shape[1]
            votes = per_pack(partial(scatter_add, rows), jnp.where(finer.mask, finer.parent[..., 0], rows), votes)
            carried.append(jnp.where((winner := votes.argmax(-1)) < classes, winner, -1))
    return carried


def level_losses(
    logits: Sequence[Array], labels: Array, levels: Sequence[Level], class_weights: Sequence[float] | None = None
) -> list[Array]:
    """The cross entropy of each level that Retro-FPN refined, from the `labels` [B, N] of level 0."""
    levels = levels[: len(logits)]
    carried = level_labels(labels, levels, logits[0].shape[-1])
    return [
        semantic_loss(own, truth, level.refined, class_weights)
        for own, truth, level in zip(logits, carried, levels, strict=True)
    ]
