"""Counts that are summed over scenes, and the report that is made of them."""

import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from pb_jax.config import Settings
from pb_jax.evaluation import metrics
from pb_jax.evaluation.tiles import scene_tiles
from pb_jax.geometry.boundaries import targets_near_boundaries
from pb_jax.geometry.grid import assign_cells, cell_labels, cell_means
from pb_jax.geometry.knn import KDTree
from pb_jax.scenes.scene import Scene
from pb_jax.system import mapped

_RADIUS_ON_GRID, _RADIUS_ON_RAW_POINTS = 2.5, 1.25  # cells

Counts = dict[str, np.ndarray]


def boundary_radius(settings: Settings) -> float:
    """Return how near to another label, in metres, a point counts as being at a boundary."""
    return round((_RADIUS_ON_RAW_POINTS if settings.model.raw_points else _RADIUS_ON_GRID) * settings.data.grid, 9)


def raw_confusion(scene: Scene, labels: np.ndarray, classes: int) -> np.ndarray:
    """Return the confusion matrix of the raw points, each of which takes its cell's label [M] unless that is −1."""
    confusion = np.zeros((classes, classes), np.int64)
    for raw in scene.raw_chunks():
        predicted = mapped.gather(labels, raw["cell"])
        confusion += metrics.confusion_matrix(np.where(predicted < 0, -1, raw["label"]), predicted, classes)
    return confusion


def near_boundaries(points: np.ndarray, labelings: Sequence[np.ndarray], radius: float) -> np.ndarray:
    """Return for each labeling and point, [labelings, N], whether any point within `radius` has another label."""
    tree, differ = KDTree(points), ~np.eye(max(own.max() for own in labelings) + 1, dtype=bool)
    return np.array([tree.nearest_other(own, differ, np.arange(len(points)), radius) >= 0 for own in labelings])


def scene_counts(
    scene: Scene,
    labels: np.ndarray,
    boundary: np.ndarray | None,
    direction: np.ndarray | None,
    settings: Settings,
    radius: float,
) -> Counts:
    """Count all that the scores need for one scene, a tile at a time, from the predictions for its cells."""
    data, classes = settings.data, len(settings.data.classes)

    def tile_counts(rows: np.ndarray, own: np.ndarray) -> Counts:
        cells = mapped.gather(scene.cells, rows)
        points, truth = (
            np.array(cells["point"]),
            np.where(cells["label"] < classes, cells["label"], -1).astype(np.int16),
        )
        counts = {"near": _near_counts(points, truth, mapped.gather(labels, rows), own, settings, radius)}
        edge, target = cells["boundary"][own], cells["direction"][own]
        if data.boundary_on == "crop" and not (boundary is None and direction is None):
            search = data.classes.disjoint, np.flatnonzero(own), data.boundary_neighbors, radius
            edge, target, _ = targets_near_boundaries(points, truth, *search)
        if boundary is not None:
            said = mapped.gather(boundary, rows[own]) > 0.5
            counts["head"] = metrics.confusion_matrix(np.where(truth[own] >= 0, edge, -1), said, 2)
        if direction is not None:
            error, defined = metrics.angular_error(mapped.gather(direction, rows[own]), target), target.any(axis=1)
            parts = defined, defined & edge
            counts["angles"] = np.array([[error[part].sum(dtype=np.float64), part.sum()] for part in parts])
        return counts

    on_cells = summed(tile_counts(rows, own) for rows, own in scene_tiles(scene))
    return {"confusion": raw_confusion(scene, labels, classes)} | on_cells


def _near_counts(
    points: np.ndarray, truth: np.ndarray, labels: np.ndarray, own: np.ndarray, settings: Settings, radius: float
) -> np.ndarray:
    """Return `metrics.boundary_counts` of the `own` [n] ones of `points` [n]. The others serve only as neighbours."""
    data = settings.data
    if not settings.model.raw_points and (data.layers > 1 or not data.subsample):  # it is scored on the grid's cubes
        cell_of_point, coordinates = assign_cells(points, data.grid)
        points = cell_means(points, cell_of_point, len(coordinates))
        truth, labels = (cell_labels(each, cell_of_point, len(coordinates)) for each in (truth, labels))
        own = np.bincount(cell_of_point[own], minlength=len(coordinates)) > 0
    near_true, near_predicted = near_boundaries(points, (truth, labels), radius)
    return metrics.boundary_counts(np.where(own, truth, -1), labels, near_true, near_predicted, len(data.classes))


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
