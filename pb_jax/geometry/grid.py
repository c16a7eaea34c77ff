"""Grid subsampling: which cell holds each point, and what a cell takes from its points."""

from typing import Any

import numpy as np

from pb_jax.geometry.jit import inlined, kernel


@inlined
def hash_slot(slots: np.ndarray, coordinates: np.ndarray, x: Any, y: Any, z: Any) -> int:
    """Return the slot of a hash table that holds the row of `coordinates` for a cell, or the free one that would."""
    slot = (x * 0x1E3779B97F4A7C15 + y * 0x42B2AE3D27D4EB4F + z * 0x165667B19E3779F9) >> 24
    while True:
        slot &= len(slots) - 1
        row = slots[slot]
        if row < 0 or (coordinates[row, 0] == x and coordinates[row, 1] == y and coordinates[row, 2] == z):
            return slot
        slot += 1


@kernel
def assign_cells(points: np.ndarray, size: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the grid cell of each point [N] and each cell's integer coordinates [M, 3], in order of first appearance.

    It uses a hash table, so that memory follows the number of points and not the extent of the cloud.
    """
    slots = 16
    while slots < 2 * len(points):
        slots *= 2
    table = np.full(slots, -1, np.int32)
    coordinates = np.empty((len(points), 3), np.int64)
    cell_of_point = np.empty(len(points), np.int32)
    cells = 0
    for i in range(len(points)):
        x = np.int64(np.floor(points[i, 0] / size))
        y = np.int64(np.floor(points[i, 1] / size))
        z = np.int64(np.floor(points[i, 2] / size))
        slot = hash_slot(table, coordinates, x, y, z)
        if table[slot] < 0:
            table[slot] = cells
            coordinates[cells, 0], coordinates[cells, 1], coordinates[cells, 2] = x, y, z
            cells += 1
        cell_of_point[i] = table[slot]
    return cell_of_point, coordinates[:cells]


@kernel
def cell_means(values: np.ndarray, cell_of_point: np.ndarray, cells: int) -> np.ndarray:
    """Return the float64 mean [M, C] of `values` [N, C] in each cell."""
    sums = np.zeros((cells, values.shape[1]))
    counts = np.zeros(cells)
    for i in range(len(values)):
        counts[cell_of_point[i]] += 1
        for c in range(values.shape[1]):
            sums[cell_of_point[i], c] += values[i, c]
    for cell in range(cells):
        for c in range(values.shape[1]):
            sums[cell, c] /= counts[cell]
    return sums


def barycentres(points: np.ndarray, size: float) -> np.ndarray:
    """Return the mean point [M, 3] of each occupied cell of a grid with cells of `size`."""
    cell_of_point, coordinates = assign_cells(points, size)
    return cell_means(points, cell_of_point, len(coordinates)).astype(points.dtype)


def cell_labels(labels: np.ndarray, cell_of_point: np.ndarray, cells: int) -> np.ndarray:
    """Return each cell's most frequent label [M], the lowest on a tie; −1 only if all its points are ignored."""
    winner = np.full(cells, -1, labels.dtype)
    most = np.zeros(cells, np.int64)
    for label in np.flatnonzero(np.bincount(labels + 1)[1:]):
        count = np.bincount(cell_of_point[labels == label], minlength=cells)
        winner[count > most] = label
        np.maximum(most, count, out=most)
    return winner


@kernel
def cell_representatives(
    points: np.ndarray, eligible: np.ndarray, cell_of_point: np.ndarray, centres: np.ndarray
) -> np.ndarray:
    """Return the index [M] of each cell's eligible point nearest to `centres` [M, 3]. Each must have one."""
    best = np.full(len(centres), np.inf)
    chosen = np.zeros(len(centres), np.int64)
    for i in range(len(points)):
        cell = cell_of_point[i]
        squared = 0.0
        for axis in range(3):
            squared += (points[i, axis] - centres[cell, axis]) ** 2
        if eligible[i] and squared < best[cell]:
            best[cell], chosen[cell] = squared, i
    return chosen


@kernel
def cell_members(cell_of_point: np.ndarray, cells: int, order: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Number the points of each cell from 0 as they come in `order` [N], and also return each cell's count [M]."""
    places, counts = np.empty(len(order), np.int32), np.zeros(cells, np.int32)
    for i in order:
        places[i] = counts[cell_of_point[i]]
        counts[cell_of_point[i]] += 1
    return places, counts


@kernel
def lowest_in_pixels(points: np.ndarray, size: float) -> np.ndarray:
    """Return the index [M] of the lowest of `points` [N, 3] in each occupied square of a grid in plan."""
    flat = points.copy()
    flat[:, 2] = 0
    pixel, coordinates = assign_cells(flat, size)
    lowest = np.full(len(coordinates), -1, np.int64)
    for i in range(len(points)):
        if lowest[pixel[i]] < 0 or points[i, 2] < points[lowest[pixel[i]], 2]:
            lowest[pixel[i]] = i
    return lowest
