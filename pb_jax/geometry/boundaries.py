"""Training targets for the boundary and direction streams."""

from typing import NamedTuple

import numpy as np

from pb_jax.geometry.jit import kernel
from pb_jax.geometry.knn import KDTree


class BoundaryTargets(NamedTuple):
    """What the boundary and direction streams should predict for each point."""

    boundary: np.ndarray  # [N] bool
    direction: np.ndarray  # [N, 3] float32, unit length or zero
    has_direction: np.ndarray  # [N] bool: whether the direction is a target


def boundary_targets(
    points: np.ndarray,
    labels: np.ndarray,
    table: np.ndarray,
    *,
    rows: np.ndarray | None = None,
    zero_on_boundary: bool = False,
    workers: int = 1,
) -> BoundaryTargets:
    """Compute the boundary flags of all points, and the directions at `rows` (default: all).

    A point is on a boundary if one of its neighbours in `table` [N, K], nearest first, has another label.
    Its direction runs from the nearest such neighbour to it, or is zero with `zero_on_boundary`. An inner
    point's direction runs from the nearest boundary point to it. Labels below 0 take no part in either.
    """
    rows = np.arange(len(points)) if rows is None else rows
    origin = _nearest_other_label(labels, table)
    boundary = origin >= 0
    origin, on_boundary, own = origin[rows], boundary[rows], points[rows]
    inner = ~on_boundary & (labels[rows] >= 0)
    if boundary.any():
        edge = np.flatnonzero(boundary)
        origin[inner] = edge[KDTree(points[edge]).query(own[inner], 1, workers=workers)[:, 0]]
    direction, has_direction = _unit_vectors(own, points, origin)
    if zero_on_boundary:
        direction[on_boundary] = 0
        has_direction |= on_boundary
    return BoundaryTargets(boundary, direction, has_direction)


def targets_near_boundaries(
    points: np.ndarray, labels: np.ndarray, differ: np.ndarray, rows: np.ndarray, neighbors: int, reach: float
) -> BoundaryTargets:
    """Return the targets of the points `rows` [n], with directions only within `reach` metres of another label.

    A direction runs from the nearest point of another label. A point is on a boundary if that one is also among its
    `neighbors` nearest, itself included. `differ` [L, L] says which labels count as other.
    """
    tree = KDTree(points)
    origin = tree.nearest_other(labels, differ, rows, reach)
    near, boundary = origin >= 0, np.zeros(len(rows), bool)
    boundary[near] = (tree.query(points[rows[near]], neighbors) == origin[near, None]).any(axis=1)
    return BoundaryTargets(boundary, *_unit_vectors(points[rows], points, origin))


@kernel
def _nearest_other_label(labels: np.ndarray, table: np.ndarray) -> np.ndarray:
    other = np.full(len(table), -1, np.int32)
    for i in range(len(table)):
        for slot in range(table.shape[1] if labels[i] >= 0 else 0):
            j = table[i, slot]
            if j < len(labels) and labels[j] >= 0 and labels[j] != labels[i]:
                other[i] = j
                break
    return other


@kernel
def _unit_vectors(ends: np.ndarray, points: np.ndarray, origin: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return unit vectors from `points[origin]` to `ends`, and whether origin is not −1 and the two are apart."""
    vectors, defined = np.zeros((len(ends), 3), np.float32), np.zeros(len(ends), np.bool_)
    for i in range(len(ends)):
        j = origin[i]
        x, y, z = ends[i, 0] - points[j, 0], ends[i, 1] - points[j, 1], ends[i, 2] - points[j, 2]
        length = np.sqrt(x * x + y * y + z * z)
        if j >= 0 and length > 0:
            vectors[i, 0], vectors[i, 1], vectors[i, 2], defined[i] = x / length, y / length, z / length, True
    return vectors, defined
