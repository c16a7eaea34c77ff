"""Farthest point sampling."""

import numpy as np

from pb_jax.geometry.jit import kernel


@kernel
def farthest_points(points: np.ndarray, count: int) -> np.ndarray:
    """Indices [count] into float32 `points` [N, 3]: the first, then always the farthest from those before."""
    xs, ys, zs = points[:, 0].copy(), points[:, 1].copy(), points[:, 2].copy()
    # Non-negative floats order as their bits do, and an integer maximum vectorises where a float one cannot.
    nearest = np.full(len(points), np.inf, np.float32).view(np.int32)
    chosen = np.zeros(count, np.int64)
    for step in range(1, count):
        x, y, z = xs[chosen[step - 1]], ys[chosen[step - 1]], zs[chosen[step - 1]]
        farthest = np.int32(0)
        for i in range(len(xs)):
            dx, dy, dz = xs[i] - x, ys[i] - y, zs[i] - z
            nearest[i] = min(nearest[i], np.float32(dx * dx + dy * dy + dz * dz).view(np.int32))
            farthest = max(farthest, nearest[i])
        first = np.int32(len(xs))
        for i in range(len(xs)):
            first = min(first, np.int32(i) if nearest[i] == farthest else np.int32(len(xs)))
        chosen[step] = first
    return chosen
