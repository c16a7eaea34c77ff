"""Heights above the ground under wide roofs, which a crop in the middle of one cannot see for itself."""

from collections.abc import Iterable

import numpy as np

from pb_jax.airborne.terrain import STOREY, ground_under_roofs, lowest_points
from pb_jax.data import builtin_features
from pb_jax.data.features import Feature
from pb_jax.geometry.halving import Cut, in_box, split_into_tiles
from pb_jax.scenes.scene import Scene

_LEAST_PIXEL = 2.0  # metres; most pixels this large have a return from the ground, even in a wood
_WINDOW_PIXELS, _MARGIN_PIXELS = 400_000, 160  # a window takes about 140 MB
_MILLIMETRE = 1e-3
OVER_ROOF = "over_roof"  # the attribute of a crop that holds `heights_over_roofs`


def _pixel_size(grid: float) -> float:
    return max(_LEAST_PIXEL, 4 * grid)


def _keys(points: np.ndarray, grid: float) -> np.ndarray:
    x, y = np.floor(points[:, :2] / _pixel_size(grid)).astype(np.int64).T
    return (x << 32) + y


def roof_table(chunks: Iterable[np.ndarray], grid: float) -> np.ndarray:
    """[2, pixels]: sorted keys, and the ground's z in millimetres. `chunks` hold all points [n, 3] of a scene."""
    size = _pixel_size(grid)
    under = _in_windows(np.vstack([lowest_points(points, size) for points in chunks]), size)
    table = np.stack([_keys(under, grid), np.round(under[:, 2] / _MILLIMETRE).astype(np.int64)])
    return table.take(np.argsort(table[0]), axis=1)


def _in_windows(lowest: np.ndarray, size: float) -> np.ndarray:
    """`ground_under_roofs` in bounded memory: a large raster is halved, and each half sees a margin of the other."""
    margin, found = _MARGIN_PIXELS * size, []

    def middle_cut(rows: np.ndarray, _: np.ndarray) -> Cut:
        low, high = lowest[rows, :2].min(axis=0), lowest[rows, :2].max(axis=0)
        axis = int((high - low).argmax())
        small = len(rows) <= _WINDOW_PIXELS or high[axis] - low[axis] <= 3 * margin
        return None if small else (axis, (low[axis] + high[axis]) / 2)

    for rows, box in split_into_tiles(lowest[:, :2], margin, middle_cut):
        under = ground_under_roofs(lowest_points(lowest[rows], size), size)
        found.append(under[in_box(under[:, :2], box)])
    return np.vstack(found)


def heights_over_roofs(table: np.ndarray, points: np.ndarray, grid: float) -> np.ndarray:
    """[n] metres above the ground for those `points` [n, 3] that lie on or over a roof, and −inf for the others."""
    if not table.size:
        return np.full(len(points), -np.inf, np.float32)
    keys = _keys(points, grid)
    places = np.searchsorted(table[0, :-1], keys)
    heights = (points[:, 2] - table[1, places] * _MILLIMETRE).astype(np.float32)
    return np.where((table[0, places] == keys) & (heights > STOREY), heights, -np.inf)


def _table_of(scene: Scene) -> np.ndarray:
    bulk = len(scene) - scene.strays
    return roof_table(
        (cells["point"][: bulk - rows.start] for rows, cells in scene.cell_chunks() if rows.start < bulk), scene.grid
    )


def _over_roof(scene: Scene, rows: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    heights = heights_over_roofs(scene.table("roofs", _table_of), scene.cells["point"][rows], scene.grid)
    return heights * np.float32(matrix[2, 2])


# They take the place of the built-in features of the same names.
_LOOKUP = {OVER_ROOF: _over_roof}
FEATURES = {
    "height": Feature(1, lambda view: builtin_features.height(view, view.attributes[OVER_ROOF]), attributes=_LOOKUP),
    "relief": Feature(3, lambda view: builtin_features.relief(view, view.attributes[OVER_ROOF]), attributes=_LOOKUP),
}
