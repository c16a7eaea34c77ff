"""The losses, on plain arrays with any leading axes. Each is a mean, and zero over no points."""

import itertools
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Bool, Float, Integer, Shaped

from pb_jax.data.batch import Level, RawPoints, Targets
from pb_jax.models.outputs import Outputs
from pb_jax.ops import gather, masked_mean, per_pack
from pb_jax.ops.gather import scatter_add
from pb_jax.shapes import Array, LevelFeatures, Scalar

Logits = Float[Array, "*points classes"]
Labels = Integer[Array, "*points"]
Mask = Bool[Array, "*points"]
Vectors = Float[Array, "*points 3"]
Loss = Float[Array, ""]
Weights = Sequence[float | int] | Float[Array, " _"] | None  # of the classes
Allowed = Bool[Array, "_ _"] | None  # [labels, classes], as `ClassTable.allowed`; default: a label is a class


class Losses(NamedTuple):
    """The loss of Push-the-Boundary, and its three terms before they are weighted."""

    total: Array
    semantic: Array
    boundary: Array
    direction: Array


def _cleared(values: Array, mask: Array) -> Array:
    # Before the loss and not only after it: a NaN on padding would reach the gradient through 0 × NaN.
    return jnp.where(mask[..., None], values, 0)


def _possible(labels: Labels, classes: int, allowed: Allowed) -> Bool[Array, "*points classes"]:
    """Which classes each point may have; all, if it is ignored."""
    table = jnp.eye(classes, dtype=bool) if allowed is None else jnp.asarray(allowed)
    return table.at[labels].get(mode="fill", fill_value=True, wrap_negative_indices=False)


def semantic_loss(
    logits: Logits, labels: Labels, mask: Mask, class_weights: Weights = None, allowed: Allowed = None
) -> Loss:
    """Return the mean cross entropy over the points in `mask` whose label is not negative.

    With `allowed`, a label may stand for several classes, whose probabilities are then summed. It weighs 1.
    """
    mask, classes = mask & (labels >= 0), logits.shape[-1]
    labels, logits = jnp.where(mask, labels, 0), _cleared(logits, mask)
    entropy = jax.nn.logsumexp(logits, -1) - jax.nn.logsumexp(logits, -1, where=_possible(labels, classes, allowed))
    weights = jnp.ones(classes, entropy.dtype) if class_weights is None else jnp.array(class_weights, entropy.dtype)
    return masked_mean(entropy, mask * weights.at[labels].get(mode="fill", fill_value=1))


def jaccard_loss(logits: Logits, labels: Labels, mask: Mask, allowed: Allowed = None) -> Loss:
    """Return one minus the soft IoU, averaged over the classes that occur.

    A point with a partial label counts only against the classes that it cannot have.
    """
    classes, mask = logits.shape[-1], mask & (labels >= 0)
    predicted, true = jax.nn.softmax(_cleared(logits, mask)), jax.nn.one_hot(labels, classes, dtype=logits.dtype)
    predicted = jnp.where(_possible(labels, classes, allowed) & (true == 0), 0, predicted)
    predicted, true = (_cleared(chances, mask).reshape(-1, classes) for chances in (predicted, true))
    both = (predicted * true).sum(0)
    return masked_mean(1 - both / jnp.maximum((predicted + true).sum(0) - both, 1), true.any(0))


def boundary_loss(
    logits: Float[Array, "*points 2"], boundary: Shaped[Array, "*points"], mask: Mask, beta: Scalar = 0.6
) -> Loss:
    """Return the binary cross entropy, weighted β on boundary points and 1 − β elsewhere."""
    logits, on_boundary = _cleared(logits, mask), boundary != 0
    entropy = optax.sigmoid_binary_cross_entropy(logits[..., 1] - logits[..., 0], on_boundary)
    return masked_mean(entropy, jnp.where(mask, jnp.where(on_boundary, beta, 1 - beta), 0))


def direction_loss(directions: Vectors, targets: Vectors, mask: Mask) -> Loss:
    """Return the squared error of `directions`, averaged over points and components."""
    return masked_mean(optax.squared_error(_cleared(directions, mask), _cleared(targets, mask)).mean(-1), mask)


def total_loss(
    outputs: Outputs,
    targets: Targets,
    mask: Mask,
    beta: Scalar = 0.6,
    lambda1: Scalar = 3.0,
    lambda2: Scalar = 0.3,
    class_weights: Weights = None,
    jaccard: float = 0.0,
    allowed: Allowed = None,
) -> Losses:
    """Return the loss of Push-the-Boundary, L_S + λ1·L_B + λ2·L_D, and its terms.

    Args:
        outputs: What the network said. A stream that is off adds zero.
        targets: What it should have said. Points with a negative label enter no term.
        mask: False on padding.
        beta: The weight of boundary points in L_B; the others weigh 1 − β.
        lambda1, lambda2: The weights of the boundary and direction terms.
        class_weights: A weight for each class in L_S.
        jaccard: How much of `jaccard_loss` is added to L_S.
        allowed: The classes that each label stands for, if some are partial.

    Example:
        loss = total_loss(model.apply(variables, batch), batch.targets, batch.mask).total
    """
    mask = mask & (targets.labels >= 0)
    semantic = semantic_loss(outputs.semantic, targets.labels, mask, class_weights, allowed)
    if jaccard:
        semantic += jaccard * jaccard_loss(outputs.semantic, targets.labels, mask, allowed)
    boundary = direction = jnp.zeros_like(semantic)
    if outputs.boundary is not None:
        boundary = boundary_loss(outputs.boundary, targets.boundary, mask, beta)
    if outputs.direction is not None:
        direction = direction_loss(outputs.direction, targets.direction, mask & targets.has_direction)
    return Losses(semantic + lambda1 * boundary + lambda2 * direction, semantic, boundary, direction)


def level_labels(labels: Labels, levels: Sequence[Level], classes: int) -> list[Array]:
    """Carry `labels` from the first of `levels` to each of the others.

    A cell takes the majority of all level-0 points under it, with "ignored" as one more class that loses ties.
    Where levels are subsets and so have no `parent`, a point keeps its own label.
    """
    labels = jnp.where(labels < classes, labels, -1)  # a partial label casts no vote
    carried, votes = [labels], jax.nn.one_hot(jnp.where(labels < 0, classes, labels), classes + 1)
    for finer, level in itertools.pairwise(levels):
        if finer.parent is None:
            carried.append(per_pack(gather, labels, level.anchor[..., 0]))
        else:
            rows = level.mask.shape[1]
            votes = per_pack(partial(scatter_add, rows), jnp.where(finer.mask, finer.parent[..., 0], rows), votes)
            carried.append(jnp.where((winner := votes.argmax(-1)) < classes, winner, -1))
    return carried


def cell_labels(labels: Labels, raw: RawPoints, cells: int, classes: int) -> Integer[Array, "packs _"]:
    """Return the commonest of the raw points' `labels` in each of `cells` cells, or −1 where none has a class."""
    votes = per_pack(
        partial(scatter_add, cells), jnp.where(raw.mask, raw.up[..., 0], cells), jax.nn.one_hot(labels, classes)
    )
    return jnp.where(votes.any(-1), votes.argmax(-1), -1)


def level_losses(
    logits: LevelFeatures, labels: Labels, levels: Sequence[Level], class_weights: Weights = None
) -> list[Array]:
    """Return the cross entropy of each level that Retro-FPN refined.

    Args:
        logits: The logits of each level, finest first.
        labels: The class indices of level 0.
        levels: The batch's levels.
        class_weights: A weight for each class.

    Example:
        finest, *coarser = level_losses([outputs.semantic, *outputs.coarse], batch.targets.labels, batch.levels)
    """
    levels = levels[: len(logits)]
    carried = level_labels(labels, levels, logits[0].shape[-1])
    return [
        semantic_loss(own, truth, level.refined, class_weights)
        for own, truth, level in zip(logits, carried, levels, strict=True)
    ]
