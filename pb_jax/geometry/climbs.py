"""How far each pixel of a surface lies above low ground, if only steep steps count.

A roof and a terrace look alike from nearby. But a ramp or a slope leads up to the terrace, and only a wall to the roof.
"""

import numpy as np

from pb_jax.geometry.jit import inlined, kernel

_ROUNDS = 3  # each lets a path turn twice more
_WIDEST_GAP = 5  # pixels; a path crosses so many that are empty


@kernel
def least_climbs(surface: np.ndarray, start: np.ndarray, step: float, toll: float) -> np.ndarray:
    """Return the cost [A, B] of the cheapest walk to each pixel of `surface` [A, B], which is inf where it is empty.

    A walk begins anywhere, at the cost `start` [A, B]. Each move costs what it rises beyond `step`, and `toll` for each
    pixel that it covers. The toll makes distant pixels matter less than near ones.
    """
    cost = start.copy()
    for _ in range(_ROUNDS):
        for a in range(surface.shape[0]):
            _walk(surface[a], cost[a], step, toll)
            _walk(surface[a, ::-1], cost[a, ::-1], step, toll)
        for b in range(surface.shape[1]):
            _walk(surface[:, b], cost[:, b], step, toll)
            _walk(surface[::-1, b], cost[::-1, b], step, toll)
    return cost


@inlined
def _walk(heights: np.ndarray, cost: np.ndarray, step: float, toll: float) -> None:
    last = -_WIDEST_GAP - 2
    for i in range(len(heights)):
        if heights[i] < np.inf:
            if i - last <= _WIDEST_GAP + 1:
                cost[i] = min(cost[i], cost[last] + max(heights[i] - heights[last] - step, 0) + toll * (i - last))
            last = i
