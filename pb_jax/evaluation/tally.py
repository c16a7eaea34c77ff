"""Counts that are summed over scenes, and the report that is made of them."""

import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from pb_jax.evaluation import metrics
from pb_jax.evaluation.tiles import scene_tiles
from pb_jax.geometry.grid import assign_cells, cell_labels, cell_means
from pb_jax.geometry.knn import KDTree
from pb_jax.scenes.scene import Scene
from pb_jax.system import mapped
from pb_jax.system.resources import cores

BOUNDARY_RADIUS_CELLS = 2.5  # well inside the block of context that a tile has around it
_ROWS = 200_000

Counts = dict[str, np.ndarray]


def raw_confusion(scene: Scene, labels: np.ndarray, classes: int) -> np.ndarray:
    """Return the confusion matrix of a scene's raw points, each of which takes the label [M] of its cell.

    The label −1 marks a cell that no crop saw, as when validation samples a large cloud. Its points are not counted.
    """
    confusion = np.zeros((classes, classes), np.int64)
    for raw in scene.raw_chunks():
        predicted = mapped.gather(labels, raw["cell"])
        seen = predicted != -1
        confusion += metrics.confusion_matrix(raw["label"][seen], predicted[seen], classes)
    return confusion


def near_boundaries(points: np.ndarray, labelings: Sequence[np.ndarray], radius: float) -> np.ndarray:
    """Return for each labeling and point, [labelings, N], whether any point within `radius` has another label."""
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
    """Count all that the scores need for one scene, a tile at a time, from the predictions for its cells."""

    def tile_counts(rows: np.ndarray, own: np.ndarray) -> Counts:
        cells = mapped.gather(scene.cells, rows)
        counts = {"near": _near_counts(cells, mapped.gather(labels, rows), own, scene.grid, classes, subsampled)}
        cells, rows = cells[own], rows[own]
        if boundary is not None:
            truth = np.where(cells["label"] >= 0, cells["boundary"], -1)
            counts["head"] = metrics.confusion_matrix(truth, mapped.gather(boundary, rows) > 0.5, 2)
        if direction is not None:
            defined = cells["direction"].any(axis=1)
            error = metrics.angular_error(mapped.gather(direction, rows), cells["direction"])
            subsets = defined, defined & cells["boundary"]
            counts["angles"] = np.array([[error[part].sum(dtype=np.float64), part.sum()] for part in subsets])
        return counts

    on_cells = summed(tile_counts(rows, own) for rows, own in scene_tiles(scene))
    return {"confusion": raw_confusion(scene, labels, classes)} | on_cells


def _near_counts(
    cells: np.ndarray, labels: np.ndarray, own: np.ndarray, grid: float, classes: int, subsampled: bool
) -> np.ndarray:
    """Return `metrics.boundary_counts` of the `own` [n] ones of `cells` [n]. The others serve only as neighbours."""
    points, truth = np.array(cells["point"]), np.array(cells["label"])
    if not subsampled:  # the boundary metrics are defined on the grid
        cell_of_point, coordinates = assign_cells(points, grid)
        points = cell_means(points, cell_of_point, len(coordinates))
        truth, labels = (cell_labels(each, cell_of_point, len(coordinates)) for each in (truth, labels))
        own = np.bincount(cell_of_point[own], minlength=len(coordinates)) > 0
    near_true, near_predicted = near_boundaries(points, (truth, labels), BOUNDARY_RADIUS_CELLS * grid)
    return metrics.boundary_counts(np.where(own, truth, -1), labels, near_true, near_predicted, classes)


def summed(parts: Iterable[Mapping[str, Any]]) -> Counts:
    """Add up the counts of each name over `parts`, holding one part in memory at a time."""
    arrays = ({name: np.asarray(values) for name, values in part.items()} for part in parts)
    return functools.reduce(lambda total, part: {name: total[name] + part[name] for name in total}, arrays)


def _number(value: Any, factor: float = 100) -> float | None:
    return None if math.isnan(value) else round(factor * float(value), 4)


def class_report(confusion: np.ndarray, names: Sequence[str], score_absent: bool = False) -> dict[str, Any]:
    """Return OA, mIoU, mAcc and each class's IoU in percent, or `None` where there is nothing to measure."""
    scores = metrics.class_scores(confusion, score_absent)
    return {
        "oa": _number(scores.oa),
        "miou": _number(scores.miou),
        "macc": _number(scores.macc),
        "iou": dict(zip(names, map(_number, scores.iou), strict=True)),
    }


def report(counts: Counts, names: Sequence[str], radius: float, score_absent: bool) -> dict[str, Any]:
    """Return the scores that `evaluate --json` prints, with the counts, so that folds can be pooled."""
    near = dict(zip(("miou_boundary", "miou_inner", "b_iou"), metrics.boundary_scores(counts["near"]), strict=True))
    boundary = {"radius": radius} | {name: _number(value) for name, value in near.items()}
    if "head" in counts:
        head = map(_number, metrics.precision_recall_f(counts["head"]))
        boundary |= dict(zip(("head_precision", "head_recall", "head_f"), head, strict=True))
    if "angles" in counts:
        everywhere, on_boundary = metrics.ratio(*counts["angles"].T)
        boundary |= {"direction_error": _number(everywhere, 1), "direction_error_boundary": _number(on_boundary, 1)}
    return class_report(counts["confusion"], names, score_absent) | {
        "score_absent": score_absent,
        "points": int(counts["confusion"].sum()),
        "boundary": boundary,
        "confusion": counts["confusion"].tolist(),
        "counts": {name: values.tolist() for name, values in counts.items() if name != "confusion"},
    }
