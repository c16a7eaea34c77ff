"""A scene's table of the ground under its roofs: written once, and looked up for each crop."""

from collections.abc import Iterable

import numpy as np

from pb_jax.geometry.terrain import STOREY, ground_under_roofs, lowest_points

_LEAST_PIXEL = 2.0  # metres; most pixels this large have a return from the ground, even in a wood
_MILLIMETRE = 1e-3


def _pixel_size(grid: float) -> float:
    return max(_LEAST_PIXEL, 4 * grid)


def _keys(points: np.ndarray, grid: float) -> np.ndarray:
    x, y = np.floor(points[:, :2] / _pixel_size(grid)).astype(np.int64).T
    return (x << 32) + y


def roof_table(chunks: Iterable[np.ndarray], grid: float) -> np.ndarray:
    """[2, pixels]: sorted keys, and the ground's z in millimetres. `chunks` hold all points [n, 3] of a scene."""
    size = _pixel_size(grid)
    lowest = lowest_points(np.vstack([lowest_points(points, size) for points in chunks]), size)
    under = ground_under_roofs(lowest, size)
    table = np.stack([_keys(under, grid), np.round(under[:, 2] / _MILLIMETRE).astype(np.int64)])
    return table.take(np.argsort(table[0]), axis=1)


def heights_over_roofs(table: np.ndarray, points: np.ndarray, grid: float) -> np.ndarray:
    """[n] metres above the ground for those `points` [n, 3] that lie on or over a roof, and −inf for the others."""
    if not table.size:
        return np.full(len(points), -np.inf, np.float32)
    keys = _keys(points, grid)
    places = np.searchsorted(table[0, :-1], keys)
    heights = (points[:, 2] - table[1, places] * _MILLIMETRE).astype(np.float32)
    return np.where((table[0, places] == keys) & (heights > STOREY), heights, -np.inf)
