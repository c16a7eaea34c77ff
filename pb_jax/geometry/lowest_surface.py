"""The lowest surface of a cloud at five scales. Its pixels lie on a fixed lattice, so no crop or tile shifts them.

Lengths are in pixels. The origin of the coordinates must be a multiple of four pixels.
"""

import numpy as np

from pb_jax.geometry.climbs import least_climbs
from pb_jax.geometry.jit import kernel
from pb_jax.geometry.relief import eroded

SCALES = 5  # openings of 1, 5, 15, 44 and 124 pixels
CLIMBS = ((2, 1.0), (4, 0.75), (4, 2.25))  # the side of a square, and the highest step between two that is no climb
_TOLL = 0.004  # for each pixel of a walk
_PIT_ROUNDS = 3
_EMPTY = np.float32(np.inf)


class LowestSurface:
    """Openings of the lowest points. An opening removes all that is narrower than its window, and follows slopes.

    Lone points far below their surroundings are left out, since one would pull the surface down all around it.
    """

    def __init__(self, points: np.ndarray, pixel: float) -> None:
        """`points` [N, 3] are in metres, as is `pixel`."""
        self._pixel, (low, high) = np.float32(pixel), _plan_bounds(points)
        self._corner = np.floor(low / self._pixel).astype(np.int64) & ~3
        shape = ((np.floor(high / self._pixel).astype(np.int64) - self._corner) | 3) + 1
        floor = np.full(tuple(shape // 2), -_EMPTY)  # points below it are outliers
        fine, count = _lowest(points, self._pixel, self._corner, floor)
        for _ in range(_PIT_ROUNDS):
            if not _mark_pits(_pooled(fine, 2), count, floor):
                break
            fine, count = _lowest(points, self._pixel, self._corner, floor)
        coarse = _without_pits(_pooled(fine, 4))
        self._fine = np.stack([fine, _opened(fine, 2), _opened(fine, 7)], axis=-1)
        self._coarse = np.stack([_opened(coarse, 5), _opened(coarse, 15)], axis=-1)
        self._lowest_fine, self._lowest_coarse = fine, coarse
        self._walked: np.ndarray | None = None

    def heights(self, points: np.ndarray) -> np.ndarray:
        """Return how many pixels [n, SCALES] each of `points` [n, 3] lies above the surface, narrowest window first."""
        return _heights(points, self._pixel, self._corner, self._fine, self._coarse)

    def climbs(self, points: np.ndarray) -> np.ndarray:
        """Return how many pixels [n, 3] of steep steps lead from the widest opening up to each of `points` [n, 3]."""
        if self._walked is None:
            self._walked = np.stack([self._walked_to(side, step) for side, step in CLIMBS], axis=-1)
        return _heights_over(points, self._pixel, self._corner, self._walked)

    def _walked_to(self, side: int, step: float) -> np.ndarray:
        """The level that one reaches without climbing, for each square of 2 × 2 pixels."""
        surface = self._lowest_coarse if side == 4 else _pooled(self._lowest_fine, side)
        with np.errstate(invalid="ignore"):  # where a square is empty
            start = np.maximum(surface - _finer(self._coarse[..., -1], 4 // side), 0)
            return _finer(surface - least_climbs(surface, start, step, _TOLL * side), side // 2)


def _finer(raster: np.ndarray, factor: int) -> np.ndarray:
    return raster.repeat(factor, axis=0).repeat(factor, axis=1)


@kernel
def _plan_bounds(points: np.ndarray) -> np.ndarray:
    x0, y0, x1, y1 = points[0, 0], points[0, 1], points[0, 0], points[0, 1]
    for i in range(len(points)):
        x0, y0, x1, y1 = min(x0, points[i, 0]), min(y0, points[i, 1]), max(x1, points[i, 0]), max(y1, points[i, 1])
    return np.array([[x0, y0], [x1, y1]])


@kernel
def _lowest(points: np.ndarray, pixel: float, corner: np.ndarray, floor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The least z in each pixel, and the number of points in each square of 2 × 2 pixels."""
    lowest, count = np.full((2 * floor.shape[0], 2 * floor.shape[1]), _EMPTY), np.zeros(floor.shape, np.int32)
    for i in range(len(points)):
        a, b = int(np.floor(points[i, 0] / pixel)) - corner[0], int(np.floor(points[i, 1] / pixel)) - corner[1]
        z = points[i, 2] / pixel
        if z >= floor[a >> 1, b >> 1]:
            lowest[a, b] = min(lowest[a, b], z)
            count[a >> 1, b >> 1] += 1
    return lowest, count


@kernel
def _pooled(raster: np.ndarray, side: int) -> np.ndarray:
    least = np.full((raster.shape[0] // side, raster.shape[1] // side), _EMPTY)
    for a in range(raster.shape[0]):
        for b in range(raster.shape[1]):
            least[a // side, b // side] = min(least[a // side, b // side], raster[a, b])
    return least


@kernel
def _mark_pits(lowest: np.ndarray, count: np.ndarray, floor: np.ndarray) -> bool:
    """Raise `floor` over each pit: a square that few of the 24 around are level with, and most lie well above."""
    found = False
    for a in range(lowest.shape[0]):
        for b in range(lowest.shape[1]):
            z = lowest[a, b]
            if z == _EMPTY:
                continue
            level, higher, seen = -1, 0, -1
            for u in range(max(a - 2, 0), min(a + 3, lowest.shape[0])):
                for v in range(max(b - 2, 0), min(b + 3, lowest.shape[1])):
                    rise = lowest[u, v] - z
                    seen, level, higher = seen + (rise < _EMPTY), level + (abs(rise) <= 1), higher + (4 < rise < _EMPTY)
            if level < 2 + min(count[a, b] // 64, 3) and 2 * higher > seen:  # dense scans have more outliers together
                floor[a, b], found = z + 1, True
    return found


@kernel
def _without_pits(lowest: np.ndarray) -> np.ndarray:
    """Fill each pixel that lies far below all its neighbours."""
    filled = lowest.copy()
    for a in range(lowest.shape[0]):
        for b in range(lowest.shape[1]):
            least = _EMPTY
            for u in range(max(a - 1, 0), min(a + 2, lowest.shape[0])):
                for v in range(max(b - 1, 0), min(b + 2, lowest.shape[1])):
                    least = least if (u, v) == (a, b) else min(least, lowest[u, v])
            if 6 < least - lowest[a, b] < _EMPTY:
                filled[a, b] = least
    return filled


def _opened(lowest: np.ndarray, reach: int) -> np.ndarray:
    """Only windows that are centred on an occupied pixel count, so the raster's extent has no influence."""
    return -eroded(np.where(lowest < _EMPTY, -eroded(lowest, reach), _EMPTY), reach)


@kernel
def _heights(points: np.ndarray, pixel: float, corner: np.ndarray, fine: np.ndarray, coarse: np.ndarray) -> np.ndarray:
    heights = np.empty((len(points), SCALES), np.float32)
    for i in range(len(points)):
        a = min(max(int(np.floor(points[i, 0] / pixel)) - corner[0], 0), fine.shape[0] - 1)
        b = min(max(int(np.floor(points[i, 1] / pixel)) - corner[1], 0), fine.shape[1] - 1)
        height = np.float32(0)
        for scale in range(SCALES - 1, -1, -1):  # a pixel without a value takes that of the next wider window
            surface = coarse[a >> 2, b >> 2, scale - 3] if scale > 2 else fine[a, b, scale]
            if abs(surface) < _EMPTY:
                height = points[i, 2] / pixel - surface
            heights[i, scale] = height
    return heights


@kernel
def _heights_over(points: np.ndarray, pixel: float, corner: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Heights [n, S] over rasters [A, B, S] of 2 × 2 pixels. A square without a level gives the last one's height."""
    heights = np.empty((len(points), levels.shape[2]), np.float32)
    for i in range(len(points)):
        a = min(max(int(np.floor(points[i, 0] / pixel)) - corner[0] >> 1, 0), levels.shape[0] - 1)
        b = min(max(int(np.floor(points[i, 1] / pixel)) - corner[1] >> 1, 0), levels.shape[1] - 1)
        height = np.float32(0)
        for scale in range(levels.shape[2] - 1, -1, -1):
            if abs(levels[a, b, scale]) < _EMPTY:
                height = points[i, 2] / pixel - levels[a, b, scale]
            heights[i, scale] = height
    return heights
