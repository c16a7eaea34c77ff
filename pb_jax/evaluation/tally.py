"""Counts that are summed over scenes, and the report that is made of them."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pb_jax.data.scene import Scene
from pb_jax.evaluation import metrics
from pb_jax.geometry.grid import assign_cells, cell_labels, cell_means
from pb_jax.geometry.knn import KDTree
from pb_jax.runtime import cores

BOUNDARY_RADIUS_CELLS = 2.5
_ROWS = 200_000

Counts = dict[str, np.ndarray]


def raw_confusion(scene: Scene, labels: np.ndarray, classes: int) -> np.ndarray:
    """Each raw point takes the label [M] of its cell."""
    parts = (metrics.confusion_matrix(raw["label"], labels[raw["cell"]], classes) for raw in scene.raw_chunks())
    return sum(parts, np.zeros((classes, classes), np.int64))


def near_boundaries(points: np.ndarray, labelings: Sequence[np.ndarray], radius: float) -> np.ndarray:
    """[labelings, N]: whether any point within `radius`, however many there are, has another label."""
    tree, near = KDTree(points), np.zeros((len(labelings), len(points)), bool)
    for start in range(0, len(points), _ROWS):
        rows, width = tree.order[start : start + _ROWS], 32
        while len(rows):
            table = tree.query(points[rows], width, radius, cores())
            near[:, rows] = [metrics.near_other_label(labels[rows], labels, table) for labels in labelings]
            rows, width = rows[(table[:, -1] < len(points)) & ~near[:, rows].all(axis=0)], 4 * width
    return near


def scene_counts(
    scene: Scene,
    labels: np.ndarray,
    boundary: np.ndarray | None,
    direction: np.ndarray | None,
    classes: int,
    subsampled: bool,
) -> Counts:
    """All counts for one scene, from the predictions for its cells."""
    cells, counts = scene.cells, {"confusion": raw_confusion(scene, labels, classes)}
    points, truth = np.array(cells["point"]), np.array(cells["label"])
    if boundary is not None:
        counts["head"] = metrics.confusion_matrix(np.where(truth >= 0, cells["boundary"], -1), boundary > 0.5, 2)
    if direction is not None:
        defined = cells["direction"].any(axis=1)
        error = metrics.angular_error(direction, cells["direction"])
        subsets = defined, defined & cells["boundary"]
        counts["angles"] = np.array([[error[own].sum(dtype=np.float64), own.sum()] for own in subsets])
    if not subsampled:  # the boundary metrics are defined on the grid
        cell_of_point, coordinates = assign_cells(points, scene.grid)
        points = cell_means(points, cell_of_point, len(coordinates))
        truth, labels = (cell_labels(own, cell_of_point, len(coordinates)) for own in (truth, labels))
    near_true, near_predicted = near_boundaries(points, (truth, labels), BOUNDARY_RADIUS_CELLS * scene.grid)
    counts["near"] = metrics.boundary_counts(truth, labels, near_true, near_predicted, classes)
    return counts


def summed(parts: Sequence[Mapping[str, Any]]) -> Counts:
    return {name: np.sum([part[name] for part in parts], axis=0) for name in parts[0]}


def _number(value: Any, factor: float = 100) -> float | None:
    return None if math.isnan(value) else round(factor * float(value), 4)


def class_report(confusion: np.ndarray, names: Sequence[str]) -> dict[str, Any]:
    """Scores in percent; `None` where there is nothing to measure."""
    scores = metrics.class_scores(confusion)
    return {
        "oa": _number(scores.oa),
        "miou": _number(scores.miou),
        "macc": _number(scores.macc),
        "iou": dict(zip(names, map(_number, scores.iou), strict=True)),
    }


def report(counts: Counts, names: Sequence[str], radius: float) -> dict[str, Any]:
    """What `evaluate --json` prints. It keeps the counts, so that folds can be pooled."""
    near = dict(zip(("miou_boundary", "miou_inner", "b_iou"), metrics.boundary_scores(counts["near"]), strict=True))
    boundary = {"radius": radius} | {name: _number(value) for name, value in near.items()}
    if "head" in counts:
        head = map(_number, metrics.precision_recall_f(counts["head"]))
        boundary |= dict(zip(("head_precision", "head_recall", "head_f"), head, strict=True))
    if "angles" in counts:
        everywhere, on_boundary = metrics.ratio(*counts["angles"].T)
        boundary |= {"direction_error": _number(everywhere, 1), "direction_error_boundary": _number(on_boundary, 1)}
    return class_report(counts["confusion"], names) | {
        "points": int(counts["confusion"].sum()),
        "boundary": boundary,
        "confusion": counts["confusion"].tolist(),
        "counts": {name: values.tolist() for name, values in counts.items() if name != "confusion"},
    }
