"""Segmentation scores for NumPy and JAX arrays alike, so also under jit, vmap and grad.

Counts come first and ratios last, so that counts can be summed over clouds. Ratios are fractions, and NaN where there
is nothing to measure. The examples assume `import numpy as np` and `from pb_jax.evaluation import metrics`.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Real, Shaped

from pb_jax.errors import InputError
from pb_jax.shapes import Array, Table


class ClassScores(NamedTuple):
    """The scores of a confusion matrix, as `class_scores` returns them.

    Attributes:
        oa: The overall accuracy: the share of points that are right.
        miou: The mean of `iou` over the classes for which it is a number.
        macc: The mean recall over the classes that occur in the truth.
        iou: Each class's intersection over union.
    """

    oa: Float[Array, ""]
    miou: Float[Array, ""]
    macc: Float[Array, ""]
    iou: Float[Array, " classes"]


def ratio(part: Real[Array, "*#shape"], whole: Real[Array, "*#shape"]) -> Float[Array, "*shape"]:
    """Divide one count by another, without a warning or an infinite gradient where that is zero.

    Args:
        part: The numerators.
        whole: The denominators.

    Returns:
        The ratios, which are NaN where `whole` is zero.

    Example:
        >>> metrics.ratio(np.array([1, 0]), np.array([4, 0])).tolist()
        [0.25, nan]
    """
    xp = whole.__array_namespace__()
    return xp.where(whole > 0, part / xp.where(whole > 0, whole, 1), xp.nan)


def _is_class(labels: Array, classes: int) -> Array:
    indices = labels.astype(int)  # a narrow type may be unable to hold `classes`
    return (indices == labels) & (indices >= 0) & (indices < classes)


def _refuse_strays(counts: Array) -> Array:
    """Return `counts`, unless its last bin, that of the predictions that are no class, holds any."""
    if strays := np.asarray(counts)[..., -1].sum():
        raise InputError(f"{strays} of the predictions are not class indices, which run from 0 to classes - 1")
    return counts


def confusion_matrix(
    truth: Shaped[Array, "*points"], predicted: Shaped[Array, "*points"], classes: int
) -> Real[Array, "{classes} {classes}"]:
    """Count the points of each true class that were predicted as each class.

    Args:
        truth: The true class indices. A point with any other value, such as -1 or 255, is unlabelled and not counted.
        predicted: The predicted class indices.
        classes: The number of classes.

    Returns:
        The counts, with a row for each true class and a column for each predicted one.

    Raises:
        InputError: If the prediction for a labelled point is no class index. It has no column, and to leave it out
            would raise the scores. For JAX arrays, JAX raises its own error with the same message.

    Example:
        >>> metrics.confusion_matrix(np.array([0, 0, 1, -1]), np.array([0, 1, 1, 0]), classes=2).tolist()
        [[1, 1], [0, 1]]
    """
    xp, cells = (predicted if isinstance(truth, np.ndarray) else truth).__array_namespace__(), classes * classes
    # Two more bins follow the matrix's cells: unlabelled points, and predictions that are no class.
    bins = xp.where(_is_class(predicted, classes), truth.astype(int) * classes + predicted.astype(int), cells + 1)
    bins = xp.where(_is_class(truth, classes), bins, cells).ravel()
    if xp is np:
        counts = _refuse_strays(np.bincount(bins, minlength=cells + 2))
    else:
        import jax  # not at the top, so that scoring NumPy arrays does not wait for JAX

        counts = xp.bincount(bins, length=cells + 2)
        counts = jax.pure_callback(_refuse_strays, counts, counts, vmap_method="expand_dims")
    return counts[:cells].reshape(classes, classes)


def class_scores(confusion: Real[Array, "classes classes"], score_absent: bool = False) -> ClassScores:
    """Compute the accuracy and the intersection over union (IoU) from a confusion matrix.

    Args:
        confusion: The result of `confusion_matrix`, or a sum of such.
        score_absent: Whether a class that the truth lacks has the IoU zero, and so lowers the mean, instead of NaN.

    Returns:
        `oa`, `miou`, `macc` and each class's `iou`.

    Example:
        >>> scores = metrics.class_scores(np.array([[1, 1], [0, 3]]))
        >>> float(scores.oa), float(scores.miou), scores.iou.tolist()
        (0.8, 0.625, [0.5, 0.75])
    """
    xp = confusion.__array_namespace__()
    hits, true = xp.diagonal(confusion), confusion.sum(axis=1)
    present = true > 0
    scored = xp.broadcast_to(present.any(), present.shape) if score_absent else present
    iou = ratio(hits, xp.where(present, true + confusion.sum(axis=0) - hits, scored))

    def mean(values: Array, over: Array) -> Array:
        return ratio(xp.where(over, values, 0).sum(), over.sum())

    return ClassScores(ratio(hits.sum(), true.sum()), mean(iou, scored), mean(ratio(hits, true), present), iou)


def near_other_label(
    own: Real[Array, " points"], labels: Real[Array, " sources"], table: Table
) -> Bool[Array, " points"]:
    """Find the points that have a neighbour with another label. Labels below zero are ignored on both sides.

    Args:
        own: The labels of the points.
        labels: The labels of the points among which the neighbours are.
        table: The rows of each point's neighbours in `labels`. `len(labels)` means "no neighbour".

    Returns:
        True for each such point.

    Example:
        >>> labels, left_and_right = np.array([0, 0, 1]), np.array([[3, 1], [0, 2], [1, 3]])
        >>> metrics.near_other_label(labels, labels, left_and_right).tolist()
        [False, True, True]
    """
    around = labels[labels.__array_namespace__().minimum(table, len(labels) - 1)]
    return (own >= 0) & ((table < len(labels)) & (around >= 0) & (around != own[:, None])).any(axis=1)


def boundary_counts(
    truth: Real[Array, "*points"],
    predicted: Real[Array, "*points"],
    near_true: Bool[Array, "*points"],
    near_predicted: Bool[Array, "*points"],
    classes: int,
) -> Real[Array, "2 2 {classes} {classes}"]:
    """Count four confusion matrices, split by whether a point is near a true and near a predicted boundary.

    Args:
        truth: The true class indices, as for `confusion_matrix`.
        predicted: The predicted class indices.
        near_true: `near_other_label` of the truth.
        near_predicted: `near_other_label` of the predictions.
        classes: The number of classes.

    Returns:
        The counts, indexed by `near_true`, `near_predicted`, the true class and the predicted class.

    Example:
        >>> labels, near = np.array([0, 0, 1]), np.array([False, True, True])
        >>> metrics.boundary_counts(labels, labels, near, near, classes=2)[1, 1].tolist()
        [[1, 0], [0, 1]]
    """
    xp, signed = truth.__array_namespace__(), truth.astype(int)  # in an unsigned type, -1 would wrap around
    parts = [
        confusion_matrix(xp.where((near_true == a) & (near_predicted == b), signed, -1), predicted, classes)
        for a in (False, True)
        for b in (False, True)
    ]
    return xp.stack(parts).reshape(2, 2, classes, classes)


def boundary_scores(counts: Real[Array, "2 2 classes classes"]) -> tuple[Array, Array, Array]:
    """Compute the scores at and away from boundaries that Contrastive Boundary Learning defines.

    Args:
        counts: The result of `boundary_counts`, or a sum of such.

    Returns:
        The mIoU near true boundaries, the mIoU elsewhere, and the IoU of the true and predicted boundaries (B-IoU).

    Example:
        >>> truth, predicted, near = np.array([0, 0, 1]), np.array([0, 0, 0]), np.array([False, True, True])
        >>> counts = metrics.boundary_counts(truth, predicted, near, np.zeros(3, bool), classes=2)
        >>> [float(score) for score in metrics.boundary_scores(counts)]
        [0.25, 1.0, 0.0]
    """
    inner, boundary = (class_scores(counts[near].sum(axis=0)).miou for near in (0, 1))
    return boundary, inner, ratio(counts[1, 1].sum(), counts.sum() - counts[0, 0].sum())


def precision_recall_f(confusion: Real[Array, "2 2"]) -> tuple[Array, Array, Array]:
    """Compute the precision, recall and F-score of a decision between yes and no.

    Args:
        confusion: A confusion matrix in which class 1 means yes.

    Returns:
        The three scores, in that order.

    Example:
        >>> [float(score) for score in metrics.precision_recall_f(np.array([[9, 0], [3, 1]]))]
        [1.0, 0.25, 0.4]
    """
    hits, predicted, true = confusion[1, 1], confusion[:, 1].sum(), confusion[1].sum()
    return ratio(hits, predicted), ratio(hits, true), ratio(2 * hits, predicted + true)


def angular_error(directions: Real[Array, "*points 3"], targets: Real[Array, "*points 3"]) -> Float[Array, "*points"]:
    """Measure the angle between each predicted direction and its target.

    Args:
        directions: Unit vectors. A zero vector is 90° from any other.
        targets: Unit vectors likewise.

    Returns:
        The angles in degrees.

    Example:
        >>> metrics.angular_error(np.array([[1.0, 0, 0]]), np.array([[0.0, 1, 0]])).tolist()
        [90.0]
    """
    xp = directions.__array_namespace__()
    # Just inside ±1, where the slope of arccos is finite.
    return xp.degrees(xp.arccos(xp.clip((directions * targets).sum(axis=-1), -1 + 1e-7, 1 - 1e-7)))
