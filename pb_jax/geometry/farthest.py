"""Farthest point sampling."""

import numpy as np

from pb_jax.geometry.jit import kernel
from pb_jax.geometry.knn import KDTree

_BLOCK = 128  # points that lie close together, and are skipped together


def farthest_points(points: np.ndarray, count: int) -> np.ndarray:
    """Pick `count` rows of float32 `points` [N, 3]: the first, then always the farthest from those picked."""
    order = KDTree(points).order
    order = np.pad(order, (0, -len(order) % _BLOCK), "edge").reshape(-1, _BLOCK)
    blocks = np.ascontiguousarray(points[order].transpose(2, 0, 1))
    return _sample(points, blocks, order, blocks.min(axis=2), blocks.max(axis=2), count)


@kernel
def _sample(
    points: np.ndarray, blocks: np.ndarray, order: np.ndarray, low: np.ndarray, high: np.ndarray, count: int
) -> np.ndarray:
    """Sample exactly, visiting for each new sample only the blocks [3, blocks, _BLOCK] that it could be nearest to."""
    # Non-negative floats order as their bits do, and an integer maximum vectorises where a float one cannot.
    nearest = np.full(order.shape, np.inf, np.float32).view(np.int32)
    farthest = np.full(len(order), np.inf, np.float32).view(np.int32)
    owner, gap = np.zeros(len(order), np.int32), np.empty(len(order), np.int32)
    chosen, zero, none = np.zeros(count, np.int64), np.float32(0), np.int32(len(points))
    for step in range(1, count):
        x, y, z = points[chosen[step - 1], 0], points[chosen[step - 1], 1], points[chosen[step - 1], 2]
        for b in range(len(order)):
            dx = max(low[0, b] - x, x - high[0, b], zero)
            dy = max(low[1, b] - y, y - high[1, b], zero)
            dz = max(low[2, b] - z, z - high[2, b], zero)
            gap[b] = np.float32(dx * dx + dy * dy + dz * dz).view(np.int32)
        for b in range(len(order)):
            if gap[b] < farthest[b]:
                most, first = np.int32(0), none
                for i in range(blocks.shape[2]):
                    dx, dy, dz = blocks[0, b, i] - x, blocks[1, b, i] - y, blocks[2, b, i] - z
                    nearest[b, i] = min(nearest[b, i], np.float32(dx * dx + dy * dy + dz * dz).view(np.int32))
                    most = max(most, nearest[b, i])
                for i in range(blocks.shape[2]):
                    first = min(first, order[b, i] if nearest[b, i] == most else none)
                farthest[b], owner[b] = most, first
        most, first = np.int32(0), none
        for b in range(len(order)):
            most = max(most, farthest[b])
        for b in range(len(order)):
            first = min(first, owner[b] if farthest[b] == most else none)
        chosen[step] = first
    return chosen
