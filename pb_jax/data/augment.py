"""Random linear maps. The rigid ones serve the host and the device alike."""

import numpy as np

from pb_jax.config.settings import AugmentSettings
from pb_jax.data.batch import Array


def rigid_matrices(uniform: Array, settings: AugmentSettings) -> Array:
    """Build turns about z with or without a flip of x, [..., 3, 3], from NumPy or JAX `uniform` numbers [..., 2]."""
    xp = uniform.__array_namespace__()
    angle = uniform[..., 0] * (2 * np.pi * settings.rotate)
    cos, sin, zero = xp.cos(angle), xp.sin(angle), xp.zeros_like(angle)
    sign = xp.where(uniform[..., 1] < 0.5 * settings.flip, zero - 1, zero + 1)
    entries = [sign * cos, -sign * sin, zero, sin, cos, zero, zero, zero, zero + 1]
    return xp.reshape(xp.stack(entries, axis=-1), (*angle.shape, 3, 3))


def random_matrix(rng: np.random.Generator, settings: AugmentSettings) -> np.ndarray:
    """Draw a turn and flip, a tilt, then a scale along each axis: [3, 3], applied as `points @ matrix.T`."""
    scale = rng.uniform(1 - settings.scale, 1 + settings.scale, (1 if settings.isotropic else 3, 1))
    matrix = rigid_matrices(rng.random(2), settings)
    for axis in (1, 0) if settings.tilt else ():
        matrix = _turn(rng.uniform(-settings.tilt, settings.tilt), [axis, 2]) @ matrix
    return scale * matrix


def view_matrix(degrees: float, scale: float) -> np.ndarray:
    """Return the matrix [3, 3] that turns about z and scales."""
    return scale * _turn(degrees, [0, 1])


def _turn(degrees: float, plane: list[int]) -> np.ndarray:
    matrix, cos, sin = np.eye(3), np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    matrix[np.ix_(plane, plane)] = [[cos, -sin], [sin, cos]]
    return matrix


def map_directions(directions: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Apply `matrix` to `directions` [n, 3], and scale them to unit length again. Zero stays zero."""
    mapped = directions @ matrix.T.astype(np.float32)
    length = np.sqrt(np.einsum("ij,ij->i", mapped, mapped))
    return mapped / np.maximum(length, 1e-12)[:, None]
