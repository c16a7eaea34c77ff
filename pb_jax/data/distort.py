"""Random changes to a crop's shape and colours that no matrix describes. Host only."""

import numpy as np

from pb_jax.config import AugmentSettings
from pb_jax.geometry.jit import kernel
from pb_jax.geometry.relief import floor_of

_USUAL = 0.95  # the chance of each change that is nearly always made
_NOISE_CELLS = 64  # per axis; a larger crop repeats the field
# Ranges in metres. Cars, hedges and all in a room stay below the eaves.
_EAVES, _HEADROOM, _ROOF_SPAN = (2.2, 3.2), (0.3, 3.0), (6.0, 16.0)
_BANK_HEIGHT, _BANK_TOP = (1.0, 5.0), (0.0, 12.0)
_STEEPEST_ROOF, _BANK_SLOPE = 1.0, (0.3, 0.9)  # rise over run
_CUTTINGS = 0.2  # of the banks


def rebuilt(points: np.ndarray, rng: np.random.Generator, settings: AugmentSettings) -> tuple[np.ndarray, np.ndarray]:
    """Makes low houses with pitched roofs out of tall blocks. Returns new points [n, 3], and which of them stay."""
    x, y, z = points.T
    eaves, stay = floor_of(z) + rng.uniform(*_EAVES), np.ones(len(z), bool)
    raised = z > eaves
    if raised.any() and rng.random() < (settings.lower or 0):
        # Cuts out a slab that ends just under a random raised point, which most often lies on a roof or crown.
        top = max(rng.choice(z[raised]) - rng.uniform(*_HEADROOM), eaves)
        stay, z = ~raised | (z >= top), z - raised * (top - eaves)
    if rng.random() < (settings.pitch or 0):
        angle, span = rng.uniform(0, 2 * np.pi), rng.uniform(*_ROOF_SPAN)
        across = (x * np.cos(angle) + y * np.sin(angle)) / span + rng.random()
        z = z + raised * rng.uniform(0, _STEEPEST_ROOF) * span * np.abs(across % 1 - 0.5)
    return np.column_stack([x, y, z]).astype(np.float32), stay


def banked(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """`points` [n, 3] with a dike, an embankment or a cutting through them. Unlike a roof, it has no walls."""
    angle, height = rng.uniform(0, 2 * np.pi), rng.uniform(*_BANK_HEIGHT)
    across = points[:, :2] @ np.array([np.cos(angle), np.sin(angle)], np.float32)
    outside = np.abs(across - across[rng.integers(len(across))]) - rng.uniform(*_BANK_TOP) / 2
    profile = np.clip(height - rng.uniform(*_BANK_SLOPE) * outside, 0, height)
    return np.column_stack([points[:, :2], points[:, 2] + (-profile if rng.random() < _CUTTINGS else profile)])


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
    """Contrast, shift, noise and hue, in that order, on `colours` [n, 3] in 0..1."""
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
