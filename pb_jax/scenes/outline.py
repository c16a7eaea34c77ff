"""Where a cloud lies and what its fields span, measured in one pass and in any order of points."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from pb_jax.geometry.components import connected_components
from pb_jax.geometry.grid import assign_cells
from pb_jax.geometry.jit import kernel
from pb_jax.geometry.knn import KDTree

_GAP_CELLS = 256  # points are joined across gaps of at least this many cells
_STRAY_SHARE = 0.01  # the smallest separate groups are stray, up to this share of the points
_MAX_BOXES = 20_000


@dataclass(frozen=True)
class Outline:
    """A cloud's number of points, its bounding boxes and the ranges of its fields."""

    points: int
    box: np.ndarray  # [2, 3] metres: the least and greatest coordinates, stray points aside
    bounds: np.ndarray  # [2, 3] the same with them
    fields: np.ndarray  # [3, F] the least, greatest and mean value of each field


def outline(chunks: Iterable[np.ndarray], grid: float) -> Outline:
    """Measure a cloud from chunks of records with `xyz` [n, 3] and `fields` [n, F]. `grid` is the cell size."""
    size, boxes, counts, fields = _GAP_CELLS * grid, np.empty((0, 2, 3)), np.empty(0), []
    for records in chunks:
        xyz = np.ascontiguousarray(records["xyz"])
        new_boxes, new_counts = _merged(xyz, xyz, np.ones(len(xyz)), size)
        boxes, counts = np.concatenate([boxes, new_boxes]), np.concatenate([counts, new_counts])
        while True:
            boxes, counts = _merged(boxes[:, 0].copy(), boxes[:, 1].copy(), counts, size)
            if len(boxes) <= _MAX_BOXES:
                break
            size *= 2
        fields.append([[c.min(), c.max(), c.sum(dtype=np.float64)] for c in records["fields"].T])
    least, greatest, sums = np.array(fields).reshape(len(fields), -1, 3).T

    group = _groups(np.floor(boxes[:, 0] / size))
    sizes, total = np.bincount(group, counts), int(counts.sum())
    smallest = np.argsort(sizes, kind="stable")[:-1]
    stray = smallest[np.cumsum(sizes[smallest]) <= max(_STRAY_SHARE * total, 1)]
    spans = np.stack([least.min(axis=1), greatest.max(axis=1), sums.sum(axis=1) / total])
    return Outline(total, union(boxes[~np.isin(group, stray)]), union(boxes), spans)


def union(boxes: np.ndarray) -> np.ndarray:
    """Return the box [2, 3] around `boxes` [n, 2, 3]."""
    return np.stack([boxes[:, 0].min(axis=0), boxes[:, 1].max(axis=0)])


@kernel
def inside(points: np.ndarray, box: np.ndarray) -> np.ndarray:
    """Return whether each of `points` [n, 3] lies in `box` [2, 3] or on it."""
    found = np.ones(len(points), np.bool_)
    for i in range(len(points)):
        for axis in range(3):
            found[i] &= box[0, axis] <= points[i, axis] <= box[1, axis]
    return found


@kernel
def _merged(low: np.ndarray, high: np.ndarray, counts: np.ndarray, size: float) -> tuple[np.ndarray, np.ndarray]:
    """Merge the boxes from `low` to `high` [n, 3] into one box [m, 2, 3] and count [m] for each coarse cell."""
    cell_of_box, coordinates = assign_cells(low, size)
    boxes, totals = np.full((len(coordinates), 2, 3), np.inf), np.zeros(len(coordinates))
    boxes[:, 1] = -np.inf
    for i, cell in enumerate(cell_of_box):
        totals[cell] += counts[i]
        for axis in range(3):
            boxes[cell, 0, axis] = min(boxes[cell, 0, axis], low[i, axis])
            boxes[cell, 1, axis] = max(boxes[cell, 1, axis], high[i, axis])
    return boxes, totals


def _groups(cells: np.ndarray) -> np.ndarray:
    """Label the coarse `cells` [m, 3], alike for those that touch."""
    cells = cells[::-1]  # of two groups of one size, the later one is the stray
    table = KDTree(cells).query(cells, 27, radius=1.75)  # a corner's neighbour is √3 away
    rows, slots = np.nonzero(table < len(cells))
    return connected_components(len(cells), rows, table[rows, slots].astype(np.int64))[::-1]
