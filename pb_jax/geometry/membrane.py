"""A surface that is stretched through scattered points like a membrane, solved on rasters from coarse to fine.

A raster holds heights at its nodes, of which the first lies at x = y = 0.
"""

import numpy as np

from pb_jax.geometry.jit import kernel

_SWEEPS = (4, 10, 24, 48)  # finest raster first; wide gaps are settled on the coarse ones, where sweeps are cheap
_OVER_RELAXATION = np.float32(1.5)


def membrane(points: np.ndarray, rough: np.ndarray, spacing: float, halvings: int) -> np.ndarray:
    """Return the surface through `points` [n, 3], on a raster that is `halvings` times halved from that of `rough`.

    `rough` [X, Y] has its nodes `spacing` apart. It fixes the surface's rim, and is the first guess inside.
    """
    levels, weights = [], np.ones(len(points), np.float32)
    for level in range(halvings, 0, -1):
        shape = ((rough.shape[0] - 1 << level) + 1, (rough.shape[1] - 1 << level) + 1)
        means, counts = _node_means(points, weights, spacing / 2**level, shape)
        levels.append((means, counts, spacing / 2**level))
        points, weights = means.reshape(-1, 3), np.minimum(counts, 1).ravel()
    surface = rough
    for (means, counts, pixel), sweeps in reversed(list(zip(levels, _SWEEPS, strict=False))):
        surface = _doubled(surface)
        _relax(surface, means, counts, np.float32(pixel), sweeps)
    return surface


@kernel
def membrane_heights(points: np.ndarray, surface: np.ndarray, pixel: float) -> np.ndarray:
    """Return how far each of `points` [n, 3] lies above a `surface` [X, Y] whose nodes are `pixel` apart."""
    heights, scale = np.empty(len(points), np.float32), np.float32(1 / pixel)
    for i in range(len(points)):
        x, y = points[i, 0] * scale, points[i, 1] * scale
        a, b = min(max(int(x), 0), surface.shape[0] - 2), min(max(int(y), 0), surface.shape[1] - 2)
        u, v = x - np.float32(a), y - np.float32(b)
        near = surface[a, b] + v * (surface[a, b + 1] - surface[a, b])
        far = surface[a + 1, b] + v * (surface[a + 1, b + 1] - surface[a + 1, b])
        heights[i] = points[i, 2] - near - u * (far - near)
    return heights


@kernel
def _node_means(
    points: np.ndarray, weights: np.ndarray, pixel: float, shape: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    """The mean [X, Y, 3] of the points that are nearest to each node, and their weight [X, Y]."""
    means, counts = np.zeros((shape[0], shape[1], 3), np.float32), np.zeros(shape, np.float32)
    scale = 1 / pixel
    for i in range(len(points)):
        x, y = points[i, 0] * scale + 0.5, points[i, 1] * scale + 0.5
        if weights[i] and 0 <= x < shape[0] and 0 <= y < shape[1]:
            a, b = int(x), int(y)
            counts[a, b] += weights[i]
            share = weights[i] / counts[a, b]
            for axis in range(3):  # a running mean, since float32 sums would lose the centimetres
                means[a, b, axis] += share * (points[i, axis] - means[a, b, axis])
    return means, counts


def _doubled(surface: np.ndarray) -> np.ndarray:
    fine = np.empty((2 * surface.shape[0] - 1, 2 * surface.shape[1] - 1), np.float32)
    fine[::2, ::2] = surface
    fine[::2, 1::2] = (surface[:, 1:] + surface[:, :-1]) / 2
    fine[1::2] = (fine[2::2] + fine[:-2:2]) / 2
    return fine


@kernel
def _relax(surface: np.ndarray, means: np.ndarray, counts: np.ndarray, pixel: float, sweeps: int) -> None:
    """Move each inner node to its points' height, or if it has none towards the mean of the four around it."""
    half, quarter = np.float32(0.5) / pixel, np.float32(0.25)
    for sweep in range(2 * sweeps):  # the two colours of a chessboard in turn
        for a in range(1, surface.shape[0] - 1):
            for b in range(1 + (a + sweep) % 2, surface.shape[1] - 1, 2):
                west, east, south, north = surface[a - 1, b], surface[a + 1, b], surface[a, b - 1], surface[a, b + 1]
                # The points lie beside the node, which matters on a slope.
                x, y = means[a, b, 0] - np.float32(a) * pixel, means[a, b, 1] - np.float32(b) * pixel
                held = means[a, b, 2] - half * (x * (east - west) + y * (north - south))
                free = surface[a, b] + _OVER_RELAXATION * (quarter * (west + east + south + north) - surface[a, b])
                surface[a, b] = held if counts[a, b] else free
