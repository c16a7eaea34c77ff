"""Generated terrain. Each function takes places [n, 2] in a random frame, and returns metres [n] to add to z.

Real training tiles are mostly gentle, and a network would take any steep or stepped ground for an object.
"""

import numpy as np

Rng = np.random.Generator


def between(rng: Rng, least: float, most: float) -> float:
    """Draw evenly on a logarithmic scale."""
    return float(np.exp(rng.uniform(np.log(least), np.log(most))))


def random_frame(points: np.ndarray, rng: Rng) -> tuple[np.ndarray, np.ndarray]:
    """Return the coordinates [n] of `points` [n, 3] along two horizontal axes that are turned at random."""
    angle = rng.uniform(0, 2 * np.pi)
    cos, sin = float(np.cos(angle)), float(np.sin(angle))
    return points[:, 0] * cos + points[:, 1] * sin, points[:, 1] * cos - points[:, 0] * sin


def _wave(along: np.ndarray, rng: Rng, length: float) -> np.ndarray:
    return np.sin(along * (1 / length) + rng.uniform(0, 7))


def bumps(u: np.ndarray, v: np.ndarray, rng: Rng, least: float, most: float) -> np.ndarray:
    """Hills and hollows from −1 to 1, whose wavelength is 2π times something from `least` to `most` metres."""
    return _wave(u, rng, rng.uniform(least, most)) * _wave(v, rng, rng.uniform(least, most))


def hillside(u: np.ndarray, v: np.ndarray, rng: Rng, steepest: float, *, gentle: bool) -> np.ndarray:
    """A slope of up to the gradient `steepest`, with folds across it. `gentle` folds leave a roof nearly plane."""
    length = rng.uniform(40, 80) if gentle else rng.uniform(8, 40)
    return steepest * rng.random() ** 2 * u + rng.uniform(0, 0.3 * steepest) * length * _wave(v, rng, length)


def rocks(u: np.ndarray, v: np.ndarray, rng: Rng) -> np.ndarray:
    """Hummocks and boulders of a few metres."""
    length = between(rng, 0.8, 6)
    bent = u + 2 * length * _wave(v, rng, 3 * length)
    return rng.uniform(0, 0.35) * length * _wave(bent, rng, length) * _wave(v, rng, 1.7 * length)


def landform(u: np.ndarray, v: np.ndarray, rng: Rng, radius: float) -> np.ndarray:
    """Terraces, a bank, a cliff, an earthwork or a headland, somewhere within `radius` of the origin."""
    kind, length = rng.uniform(0, 1.3), between(rng, 4, 40)
    if kind > 0.6:
        return (_headland if kind < 1 else _earthwork)(u, v, rng, radius)
    u = u + rng.uniform(-0.6, 0.6) * radius + rng.uniform(0, 0.6) * length * _wave(v, rng, length)
    if kind < 0.22:
        tread = between(rng, 4, 30)
        rise, (steps, part) = min(between(rng, 0.5, 4), 0.6 * tread), np.divmod(u / tread, 1)
        return rise * (steps + np.minimum(part * max(1, tread * between(rng, 0.7, 10) / rise), 1))
    if kind < 0.44:
        height, outside = between(rng, 1, 10), np.abs(u) - rng.uniform(0, 10)
        return np.clip(height - between(rng, 0.35, 1.5) * outside, 0, height) * (1 if rng.random() < 0.7 else -1)
    return np.clip(u * between(rng, 0.8, 8), 0, between(rng, 1.5, 30))


def _earthwork(u: np.ndarray, v: np.ndarray, rng: Rng, radius: float) -> np.ndarray:
    """A levelled platform with straight edges. Its sides are steep, but unlike a building's they are not upright."""
    half, height = [between(rng, 10, 70) for _ in range(2)], between(rng, 1.5, 10)
    inward = np.minimum(half[0] - np.abs(u + rng.uniform(0, half[0] + 0.3 * radius)), half[1] - np.abs(v))
    return np.clip(inward * between(rng, 0.6, 3), 0, height)


def _headland(u: np.ndarray, v: np.ndarray, rng: Rng, radius: float) -> np.ndarray:
    """Unlike a hall, it has a ragged edge, an uneven top and scree at its foot. One in five is a pit."""
    size, height = between(rng, 8, 60), between(rng, 2, 22)
    u = u + rng.uniform(0, size + 0.3 * radius)
    a = u + 0.3 * size * rng.random() * _wave(v, rng, size * rng.uniform(0.25, 0.7))
    b = v * rng.uniform(0.6, 1.6) + 0.3 * size * rng.random() * _wave(u, rng, size * rng.uniform(0.25, 0.7))
    outward = np.hypot(a, b) if rng.random() < 0.6 else np.maximum(np.abs(a), np.abs(b))
    inward = size - outward + rng.uniform(0, 1.5) * bumps(u, v, rng, 1.5, 5)
    top = height * (1 + rng.uniform(0.03, 0.3) * bumps(u, v, rng, 8, 30)) + rng.uniform(0, 0.5) * bumps(a, b, rng, 2, 6)
    top -= rng.uniform(0, 0.2) * height * np.exp(-np.abs(inward) / 5)
    scree = np.clip(height * rng.uniform(0, 0.4) + inward * rng.uniform(0.15, 0.7), 0, 0.4 * height)
    return np.maximum(np.minimum(inward * between(rng, 1, 8), top), scree) * (1 if rng.random() < 0.8 else -1)
