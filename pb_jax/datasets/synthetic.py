"""Seeded furnished rooms, for trying the library without a download.

Doors, windows and boards lie in the plane of their wall, so only colour and position tell where they end:
the case that boundary-aware networks are made for.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from pb_jax.errors import InputError
from pb_jax.io.cloud import COLOUR, LABEL, PointCloud

# Each class has two typical colours (0..255), and every object draws a blend of them. Classes overlap: white
# ceilings, walls and boards; wooden floors, doors, tables and cabinets.
_TINTS = {
    "floor": ((160, 125, 90), (115, 118, 125)),
    "ceiling": ((228, 226, 220), (200, 202, 205)),
    "wall": ((212, 198, 170), (178, 192, 188)),
    "door": ((160, 110, 68), (105, 75, 58)),
    "window": ((150, 188, 222), (105, 135, 170)),
    "board": ((244, 244, 246), (222, 230, 236)),
    "table": ((195, 158, 110), (130, 92, 64)),
    "chair": ((150, 62, 56), (55, 80, 125)),
    "cabinet": ((178, 138, 95), (135, 140, 148)),
}
CLASSES: dict[str, tuple[int, ...]] = {name: (code,) for code, name in enumerate(_TINTS)}

# What a wall holds: the ranges of its width, lower edge and upper edge, in metres.
_FITTINGS = {
    "door": ((0.8, 1.1), (0.0, 0.0), (1.95, 2.15)),
    "window": ((0.9, 1.3), (0.8, 1.1), (1.9, 2.2)),
    "board": ((1.0, 1.3), (0.9, 1.1), (1.7, 2.0)),
    "cabinet": ((0.7, 1.2), (0.0, 0.0), (0.9, 1.9)),
}
_CORNER = 0.6  # metres kept free at each end of a wall, so that cabinets never meet
_NOISE = 0.003  # metres, the scanner's standard deviation

_Part = tuple[str, np.ndarray]  # an object's class and its points [N, 3]


def make_room(seed: int, spacing: float = 0.03) -> PointCloud:
    """Generate a furnished room with sides of 4 to 6 m and z up.

    Args:
        seed: Picks the room. The same seed gives the same points.
        spacing: The approximate distance between neighbouring points, in metres.

    Returns:
        A cloud with the fields `label`, whose codes are in `CLASSES`, and `red`, `green` and `blue`.

    Example:
        >>> pb_jax.write_cloud("room.ply", make_room(0))
    """
    if not 0 < spacing < np.inf:
        raise InputError(f"spacing must be a positive number of metres, not {spacing}")
    rng = np.random.default_rng(seed)
    size = rng.uniform((4, 4, 2.5), (6, 6, 3))  # [3] metres
    parts = list(_Builder(rng, spacing).room(size))
    counts = [len(points) for _, points in parts]
    xyz = np.concatenate([points for _, points in parts])
    label = np.repeat([CLASSES[name][0] for name, _ in parts], counts).astype(np.uint8)

    blend = {name: rng.random() for name in _TINTS}
    tints = [np.average(_TINTS[name], axis=0, weights=(blend[name], 1 - blend[name])) for name, _ in parts]
    paint = np.repeat(tints + rng.normal(0, 4, (len(parts), 3)), counts, axis=0)  # [N, 3]
    lamp = size * rng.uniform((0.2, 0.2, 0.7), (0.8, 0.8, 0.9))
    light = rng.uniform(0.98, 1.1) - 0.04 * np.linalg.norm(xyz - lamp, axis=1, keepdims=True)  # [N, 1]
    colour = paint * light * rng.uniform(0.96, 1.04, (1, 3)) + rng.normal(0, 6, xyz.shape)
    channels = colour.T.clip(0, 255).astype(np.uint8, order="C")  # [3, N]
    xyz += rng.normal(0, _NOISE, xyz.shape)
    return PointCloud(xyz, {LABEL: label, **dict(zip(COLOUR, channels, strict=True))})


def _turn(points: np.ndarray, angle: float) -> np.ndarray:
    """Turn points [N, 3] about the z axis by `angle` radians."""
    cos, sin = np.cos(angle), np.sin(angle)
    return points @ np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])


class _Builder:
    """Samples the surfaces of a room's objects. Corners and sizes are [3], in metres."""

    def __init__(self, rng: np.random.Generator, spacing: float) -> None:
        self.rng, self.spacing = rng, spacing

    def room(self, size: np.ndarray) -> Iterator[_Part]:
        """Yield every object of a room."""
        floor = self.face((0, 0, 0), size * (1, 1, 0))
        # Opposite walls hold the same two kinds, so the view into any corner shows every class.
        kinds = self.rng.permutation(list(_FITTINGS)).reshape(2, 2)
        for side, corner in enumerate(size * np.array([(0, 0, 0), (1, 0, 0), (1, 1, 0), (0, 1, 0)])):
            for name, local in self.wall(size[side % 2], size[2], self.rng.permutation(kinds[side % 2])):
                points = _turn(local, side * np.pi / 2) + corner
                if name == "cabinet":  # a scanner sees no floor under it
                    floor = floor[~_inside(floor[:, :2], points[:, :2].min(0), points[:, :2].max(0))]
                yield name, points
        yield "floor", floor
        yield "ceiling", self.face(size * (0, 0, 1), size)
        centre = (size / 2 + self.rng.uniform(-0.3, 0.3, 3)) * (1, 1, 0)
        angle = self.rng.uniform(0, np.pi)
        for name, local in self.table_and_chairs():
            yield name, _turn(local, angle) + centre

    def wall(self, length: float, height: float, kinds: np.ndarray) -> Iterator[_Part]:
        """Yield a wall along x that faces +y, with one fitting in each half."""
        wall = self.face((0, 0, 0), (length, 0, height))
        for start, name in zip((_CORNER, length / 2 + 0.05), kinds.tolist(), strict=True):
            width, bottom, top = (self.rng.uniform(*limits) for limits in _FITTINGS[name])
            left = start + self.rng.uniform(0, length / 2 - 0.05 - _CORNER - width)
            low, high = (left, 0, bottom), (left + width, 0, top)
            wall = wall[~_inside(wall, low, high)]
            if name == "cabinet":
                yield name, self.box(low, (left + width, self.rng.uniform(0.35, 0.5), top))
            else:
                yield name, self.face(low, high)
        yield "wall", wall

    def table_and_chairs(self) -> Iterator[_Part]:
        """Yield a table at the origin with two to four chairs along its long sides."""
        x, y, height = self.rng.uniform((0.6, 0.35, 0.7), (0.85, 0.45, 0.78))  # half sides, full height
        yield "table", self.on_legs(x, y, height)
        for seat in self.rng.permutation(4)[: self.rng.integers(2, 5)]:
            half, level, top, gap = self.rng.uniform((0.19, 0.42, 0.85, 0.1), (0.23, 0.48, 1.0, 0.3))
            back = self.face((-half, half, level), (half, half, top))
            chair = _turn(np.concatenate([self.on_legs(half, half, level), back]), self.rng.normal(0, 0.2))
            place = np.array([x * (seat % 2 - 0.5), y + gap, 0])
            yield "chair", _turn(chair + place, np.pi * (seat // 2))

    def on_legs(self, x: float, y: float, height: float) -> np.ndarray:
        """Return the points of a slab with half sides x and y on four legs."""
        feet = [(i * (x - 0.04), j * (y - 0.04)) for i in (-1, 1) for j in (-1, 1)]
        legs = [self.box((u - 0.02, v - 0.02, 0), (u + 0.02, v + 0.02, height - 0.03)) for u, v in feet]
        return np.concatenate([self.box((-x, -y, height - 0.03), (x, y, height)), *legs])

    def box(self, low: tuple[float, ...], high: tuple[float, ...]) -> np.ndarray:
        """Return the points on the four sides and the top of a box."""
        flat = np.eye(3, dtype=bool)
        near = [self.face(low, np.where(axis, low, high)) for axis in flat[:2]]
        return np.concatenate(near + [self.face(np.where(axis, high, low), high) for axis in flat])

    def face(self, low: ArrayLike, high: ArrayLike) -> np.ndarray:
        """Return a jittered grid [N, 3] on the rectangle between two corners that agree on one axis."""
        size = np.subtract(high, low)
        counts = np.maximum(np.rint(size / self.spacing), 1).astype(int)
        cells = np.indices(tuple(counts)).reshape(3, -1).T
        return (cells + self.rng.uniform(0.15, 0.85, cells.shape)) * size / counts + np.asarray(low)


def _inside(points: np.ndarray, low: ArrayLike, high: ArrayLike) -> np.ndarray:
    return np.logical_and.reduce((points >= np.asarray(low)) & (points <= np.asarray(high)), axis=1)
