"""Random changes to a crop's shape and colours that no matrix describes. Host only."""

import numpy as np

from pb_jax.config.settings import AugmentSettings
from pb_jax.geometry.jit import kernel

_USUAL = 0.95  # the chance of each change that is nearly always made
_NOISE_CELLS = 64  # per axis; a larger crop repeats the field


def bend(points: np.ndarray, rng: np.random.Generator, settings: AugmentSettings) -> np.ndarray:
    """Elastic distortion: for each (cell, gain), adds a smooth random field to `points` [n, 3]."""
    if not settings.elastic or rng.random() >= _USUAL:
        return points
    from scipy import ndimage  # slow to import

    for cell, gain in settings.elastic:
        shape = np.clip(np.ptp(points, axis=0) // cell + 3, 5, _NOISE_CELLS).astype(int)
        field = rng.standard_normal((*shape, 3), np.float32)
        for _ in range(2):
            field = ndimage.uniform_filter(field, (3, 3, 3, 1), mode="wrap")
        points = points + np.float32(gain) * _interpolated(field, points / np.float32(cell))
    return points


@kernel
def _interpolated(field: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Trilinear values [n, 3] of a periodic `field` [X, Y, Z, 3]. SciPy's takes ten times as long."""
    values = np.zeros_like(places)
    for i in range(len(places)):
        x, y, z = np.floor(places[i, 0]), np.floor(places[i, 1]), np.floor(places[i, 2])
        xs = int(x) % field.shape[0], int(x + 1) % field.shape[0]
        ys = int(y) % field.shape[1], int(y + 1) % field.shape[1]
        zs = int(z) % field.shape[2], int(z + 1) % field.shape[2]
        for corner in range(8):
            a, b, c = corner & 1, corner >> 1 & 1, corner >> 2
            weight = abs((1 - a - places[i, 0] + x) * (1 - b - places[i, 1] + y) * (1 - c - places[i, 2] + z))
            for axis in range(3):
                values[i, axis] += weight * field[xs[a], ys[b], zs[c], axis]
    return values


def recolour(colours: np.ndarray, rng: np.random.Generator, settings: AugmentSettings) -> np.ndarray:
    """Change contrast, shift, noise and hue at random, in that order, on `colours` [n, 3] in 0..1."""
    if settings.contrast and rng.random() < settings.contrast:
        stretched = (colours - colours.min(axis=0)) / np.maximum(np.ptp(colours, axis=0), 1e-6)
        colours = colours + rng.random() * (stretched - colours)
    if settings.colour_shift and rng.random() < _USUAL:
        colours = np.clip(colours + rng.uniform(-1, 1, 3) * settings.colour_shift, 0, 1)
    if settings.colour_noise and rng.random() < _USUAL:
        colours = np.clip(colours + rng.standard_normal(colours.shape, np.float32) * settings.colour_noise, 0, 1)
    if settings.hue:
        from matplotlib.colors import hsv_to_rgb, rgb_to_hsv  # slow to import

        hsv = rgb_to_hsv(np.clip(colours, 0, 1))
        hsv[:, 0] = (hsv[:, 0] + rng.uniform(-0.5, 0.5)) % 1
        hsv[:, 1] = np.minimum(hsv[:, 1] * rng.uniform(0.8, 1.2), 1)
        colours = hsv_to_rgb(hsv)
    return colours
