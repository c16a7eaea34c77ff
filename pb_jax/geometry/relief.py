"""How high each point lies above the ground around it, judged at several scales."""

from collections.abc import Sequence

import numpy as np

from pb_jax.geometry.jit import kernel

_MAX_PIXELS = 512  # per axis; a larger extent gets larger pixels


def floor_of(z: np.ndarray) -> float:
    """Estimate the floor's height as the 2% quantile of `z` [N], since the lowest point is often noise."""
    return float(np.partition(z, len(z) // 50)[len(z) // 50])


def heights_above_ground(points: np.ndarray, pixel: float, windows: Sequence[int]) -> np.ndarray:
    """Return each point's height [N, windows] above the ground, estimated once for each window size.

    The ground is a morphological opening of the lowest surface by a square of an odd number of pixels. That removes
    whatever is narrower than the window and follows the rest, slopes included.
    """
    lowest, rows, columns = _lowest_surface(points, pixel)
    heights = np.empty((len(points), len(windows)), np.float32)
    for number, window in enumerate(windows):
        heights[:, number] = points[:, 2] + eroded(-eroded(lowest, window // 2), window // 2)[rows, columns]
    return heights


@kernel
def eroded(raster: np.ndarray, reach: int) -> np.ndarray:
    """Return the least value within `reach` along both axes. SciPy's filter takes 2 to 8 times as long."""
    for _ in range(2):
        least = raster.copy()
        for row in range(len(raster)):
            for other in range(max(row - reach, 0), min(row + reach + 1, len(raster))):
                for column in range(raster.shape[1]):
                    value = raster[other, column]
                    least[row, column] = value if value < least[row, column] else least[row, column]  # vectorises
        raster = least.T.copy()
    return raster


@kernel
def _lowest_surface(points: np.ndarray, pixel: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the least z in each pixel, infinite in an empty one, and the pixel of each point."""
    x, y = points[:, 0] - points[:, 0].min(), points[:, 1] - points[:, 1].min()
    pixel = max(pixel, x.max() / _MAX_PIXELS, y.max() / _MAX_PIXELS)
    rows, columns = (x / pixel).astype(np.int64), (y / pixel).astype(np.int64)
    lowest = np.full((rows.max() + 1, columns.max() + 1), np.inf, np.float32)
    for i in range(len(points)):
        lowest[rows[i], columns[i]] = min(lowest[rows[i], columns[i]], points[i, 2])
    return lowest, rows, columns
