"""Metrics for NumPy and JAX arrays alike, so also under jit, vmap and grad. Labels below 0 count nowhere.

Counts come first and ratios last, so that counts can be summed over clouds. Ratios are fractions, and NaN
where there is nothing to measure.
"""

from typing import Any, NamedTuple

import numpy as np

Array = Any


class ClassScores(NamedTuple):
    oa: Array
    miou: Array  # over the classes whose `iou` is a number
    macc: Array  # over the classes that occur in the truth
    iou: Array  # [classes]


def ratio(part: Array, whole: Array) -> Array:
    xp = whole.__array_namespace__()
    return xp.where(whole > 0, part / xp.where(whole > 0, whole, 1), xp.nan)


def _signed(labels: Array) -> Array:
    """Files mostly hold unsigned labels, among which -1 would wrap around."""
    return labels.astype(np.int32)


def confusion_matrix(truth: Array, predicted: Array, classes: int) -> Array:
    """Counts [true class, predicted class]."""
    xp, bins = truth.__array_namespace__(), classes * classes
    pairs = _signed(truth) * classes + _signed(predicted)
    pairs = xp.where((truth >= 0) & (predicted >= 0), pairs, bins).ravel()
    counts = np.bincount(pairs, minlength=bins + 1) if xp is np else xp.bincount(pairs, length=bins + 1)
    return counts[:bins].reshape(classes, classes)


def class_scores(confusion: Array, score_absent: bool = False) -> ClassScores:
    """A class that the truth lacks has the IoU NaN, or with `score_absent` zero."""
    xp = confusion.__array_namespace__()
    hits, true = xp.diagonal(confusion), confusion.sum(axis=1)
    present = true > 0
    scored = xp.broadcast_to(present.any(), present.shape) if score_absent else present
    iou = ratio(hits, xp.where(present, true + confusion.sum(axis=0) - hits, scored))

    def mean(values: Array, over: Array) -> Array:
        return ratio(xp.where(over, values, 0).sum(), over.sum())

    return ClassScores(ratio(hits.sum(), true.sum()), mean(iou, scored), mean(ratio(hits, true), present), iou)


def near_other_label(own: Array, labels: Array, table: Array) -> Array:
    """Whether each point, labelled `own` [N], has a neighbour in `table` [N, K] with another of `labels` [M]."""
    xp = labels.__array_namespace__()
    around = xp.where(table < len(labels), _signed(labels[xp.minimum(table, len(labels) - 1)]), -1)
    return (own >= 0) & ((around >= 0) & (around != own[:, None])).any(axis=1)


def boundary_counts(truth: Array, predicted: Array, near_true: Array, near_predicted: Array, classes: int) -> Array:
    """Confusion matrices [2, 2, classes, classes], split by nearness to a true and to a predicted boundary."""
    xp = truth.__array_namespace__()
    parts = [
        confusion_matrix(xp.where((near_true == a) & (near_predicted == b), _signed(truth), -1), predicted, classes)
        for a in (False, True)
        for b in (False, True)
    ]
    return xp.stack(parts).reshape(2, 2, classes, classes)


def boundary_scores(counts: Array) -> tuple[Array, Array, Array]:
    """mIoU@boundary, mIoU@inner and B-IoU, as defined by Contrastive Boundary Learning, from `boundary_counts`."""
    inner, boundary = (class_scores(counts[near].sum(axis=0)).miou for near in (0, 1))
    return boundary, inner, ratio(counts[1, 1].sum(), counts.sum() - counts[0, 0].sum())


def precision_recall_f(confusion: Array) -> tuple[Array, Array, Array]:
    """Of class 1 in a 2 × 2 confusion matrix."""
    hits, claimed, true = confusion[1, 1], confusion[:, 1].sum(), confusion[1].sum()
    return ratio(hits, claimed), ratio(hits, true), ratio(2 * hits, claimed + true)


def angular_error(directions: Array, targets: Array) -> Array:
    """Degrees [...] between unit vectors [..., 3]. A zero vector is 90° from any."""
    xp = directions.__array_namespace__()
    # Just inside ±1, where the slope of arccos is finite.
    return xp.degrees(xp.arccos(xp.clip((directions * targets).sum(axis=-1), -1 + 1e-7, 1 - 1e-7)))
