"""Generated houses and halls, put up on the real ground of a training crop.

A few tiles hold only a few buildings, and a network learns those by heart. Here last echoes are lifted onto roofs,
which so have the scan's own density and pattern. All lengths are metres.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pb_jax.airborne.landforms import Rng, between, random_frame
from pb_jax.config import ClassTable
from pb_jax.data.crops import Crop
from pb_jax.scenes.measure import ECHOES

_LEAST_GROUND = 30  # points
_LEAST_BEYOND = 10  # points past a hall's wall
_SQUARES, _ENDLESS = 0.3, 2000.0  # the share of halls that are made squares on purpose, and half the side of those
_MOST_HOUSES = 80
_MOST_RISE = 12.0  # of the ground under a hall
_CLEARANCE = 0.3  # what is this far above a new roof may stay, as a crown over it
_NOISE = 0.02
_ONE_BAY = 1e3  # wider than any roof


class LasClasses(NamedTuple):
    """The labels that have LAS's codes 2, 6, 7, 1 and 17; −1 for one that the model lacks."""

    ground: int
    building: int
    noise: int
    other: int = -1
    bridge: int = -1  # may be a partial label

    @staticmethod
    def of(table: ClassTable) -> "LasClasses":
        """Find those classes in a model's table."""
        return LasClasses(*table.indices(np.array([2, 6, 7, 1])).tolist(), *table.labels(np.array([17])).tolist())

    @property
    def has_buildings(self) -> bool:
        """Whether ground and buildings are two classes of the model."""
        return min(self.ground, self.building) >= 0 and self.ground != self.building


class _Roofs:
    """A raster of the highest roof over each place within `reach` of the origin, and −inf where there is none."""

    def __init__(self, reach: float, pixel: float) -> None:
        self._reach, self._pixel = reach, pixel
        self._axis = np.arange(pixel / 2 - reach, reach, pixel, dtype=np.float32)
        self._heights = np.full((len(self._axis),) * 2, -np.inf, np.float32)

    def _index(self, along: np.ndarray) -> np.ndarray:
        return np.clip((along + self._reach) / self._pixel, 0, len(self._axis) - 1).astype(np.int32)

    def add(
        self,
        middle: np.ndarray,
        half: np.ndarray,
        eaves: float,
        pitch: float = 0.0,
        hipped: bool = False,
        bay: float = _ONE_BAY,
    ) -> None:
        """Add a box whose ridges run along its longer side, a `bay` apart."""
        rows, columns = (slice(*self._index(middle[axis] + half[axis] * np.array([-1, 1]))) for axis in (0, 1))
        x, y = (
            half[0] - np.abs(self._axis[rows, None] - middle[0]),
            half[1] - np.abs(self._axis[None, columns] - middle[1]),
        )
        inward = np.minimum(x, y) if hipped else x if half[0] < half[1] else y
        inward = np.minimum(inward % bay, bay - inward % bay)
        self._heights[rows, columns] = np.maximum(self._heights[rows, columns], eaves + pitch * inward)

    def at(self, u: np.ndarray, v: np.ndarray) -> np.ndarray:
        """Return the roofs' height [n] over each place."""
        return self._heights[self._index(u), self._index(v)]


def _half_sides(rng: Rng, least: float, most: float) -> np.ndarray:
    return np.array([between(rng, least, most), between(rng, least, most)])


def _add_building(roofs: _Roofs, middle: np.ndarray, half: np.ndarray, eaves: float, hall: bool, rng: Rng) -> None:
    flat, bay = rng.random() < (0.6 if hall else 0.5), rng.uniform(6, 25) if hall and rng.random() < 0.6 else _ONE_BAY
    pitch = rng.uniform(0, 0.06) if flat else min(rng.uniform(0.15, 1.1), 5 / min(half.min(), bay / 2))
    roofs.add(middle, half, eaves, pitch, rng.random() < 0.3, bay)
    for _ in range(rng.integers(12 if hall else 2)):  # wings, stairwells and plant rooms
        roofs.add(
            middle + rng.uniform(-1, 1, 2) * half, _half_sides(rng, 0.7, 6 if hall else 3), eaves + rng.uniform(-1, 2.5)
        )


def with_town(crop: Crop, rng: Rng, classes: LasClasses, radius: float) -> Crop:
    """Put from a few houses to a packed town on the ground within `radius` of the crop's centre."""
    (u, v), z = random_frame(crop.points, rng), crop.points[:, 2]
    if len(seats := np.flatnonzero((crop.labels == classes.ground) & crop.own)) < _LEAST_GROUND:
        return crop
    roofs = _Roofs(radius + 15, 0.5 if radius > 40 else 0.25)
    for seat in rng.choice(seats, min(int(between(rng, 1, 2 + radius**2 / 12)), _MOST_HOUSES)):
        middle, half = np.array([u[seat], v[seat]]), _half_sides(rng, 2, 8)
        _add_building(roofs, middle, half, z[seat] + between(rng, 2.3, 10), False, rng)
    return _lifted(crop, roofs, u, v, rng, classes, classes.building, crowns=rng.random() < 0.4)


def with_hall(crop: Crop, rng: Rng, classes: LasClasses, radius: float) -> Crop:
    """Put a hall on the ground near the crop's centre, or a raised square that looks just like one from nearby.

    It is a hall if the cloud goes on beyond two opposite walls. Otherwise nothing shows that the level behind the wall
    is not the ground. Calling that a roof would teach a network that all paving near a wall is one.
    """
    (u, v), z, ground = random_frame(crop.points, rng), crop.points[:, 2], crop.labels == classes.ground
    if len(seats := np.flatnonzero(ground & crop.own)) < _LEAST_GROUND:
        return crop
    seat, half, roofs = rng.choice(seats), _half_sides(rng, 10, 50), _Roofs(radius + 130, 0.5)
    middle = np.array([u[seat], v[seat]]) + rng.uniform(-0.8, 0.8, 2) * half
    if rng.random() < _SQUARES:  # a corner, or only an edge, with no far side
        half = np.full(2, _ENDLESS)
        middle = np.array([u[seat], v[seat]]) + half - [rng.uniform(0, radius), between(rng, 0.2, 20) * radius]
    along, across = (u - middle[0]) / half[0], (v - middle[1]) / half[1]
    under = z[(np.abs(along) < 1) & (np.abs(across) < 1) & ground & (crop.own | (half[0] < _ENDLESS))]
    if not len(under) or np.ptp(under) > _MOST_RISE:
        return crop
    if _seen_beyond_both(along, across) or _seen_beyond_both(across, along):
        _add_building(roofs, middle, half, under.max() + between(rng, 3, 16), True, rng)
        return _lifted(crop, roofs, u, v, rng, classes, classes.building, crowns=False)
    roofs.add(middle, half, under.max() + between(rng, 1.5, 9))
    crop = _lifted(crop, roofs, u, v, rng, classes, classes.ground, crowns=rng.random() < 0.6)
    return with_town(crop, rng, classes, radius) if rng.random() < 0.4 else crop


def _seen_beyond_both(along: np.ndarray, across: np.ndarray) -> bool:
    """Whether points lie outside both ends of a box. Their places [n] are in halves of its sides, from its middle."""
    beside = along[np.abs(across) < 1]
    return min((beside < -1).sum(), (beside > 1).sum()) >= _LEAST_BEYOND


def _lifted(
    crop: Crop, roofs: _Roofs, u: np.ndarray, v: np.ndarray, rng: Rng, classes: LasClasses, label: int, crowns: bool
) -> Crop:
    """Move the last echoes under `roofs` onto them and their walls, with this `label`, and remove the earlier ones."""
    covered = np.flatnonzero(roofs.at(u, v) > -np.inf)
    u, v, z, labels = u[covered], v[covered], crop.points[covered, 2], crop.labels[covered]
    top, (number, total) = roofs.at(u, v), _echoes(crop, covered)
    buried = (labels == classes.ground) & (z > top - 1)  # the house is dug into a slope
    untouched = buried | ((z > top + _CLEARANCE) & (crowns | (labels == classes.building)))
    lifted = ~untouched & (number >= total)
    on_wall = (roofs.at(u + rng.normal(0, 0.25), v + rng.normal(0, 0.25)) < top - 2) & (z < top)
    height = np.where(on_wall, top - (top - z) * rng.uniform(0, 0.9, len(z)), top + rng.normal(0, _NOISE, len(z)))

    points, new_labels, rows, stay = crop.points.copy(), crop.labels.copy(), crop.rows.copy(), np.ones(len(crop), bool)
    points[covered[lifted], 2], new_labels[covered[lifted]] = height[lifted], label
    if label == classes.ground:
        new_labels[covered[lifted & on_wall]] = classes.other
    stay[covered[~untouched & ~lifted]] = False
    rows[covered[lifted]] = with_one_echo(crop, covered[lifted], rng)  # even where a tree has stood
    blank = crop.blank | {"rgb"}  # a generated roof has the colours of the ground that it was lifted from
    return replace(crop, points=points, labels=new_labels, rows=rows, blank=blank).taken(np.flatnonzero(stay))


def with_one_echo(crop: Crop, kept: np.ndarray, rng: Rng) -> np.ndarray:
    """Return rows of the scene for the points `kept` [n], in which those with several echoes take another's fields."""
    rows, several = crop.rows[kept], _echoes(crop, kept)[1] > 1
    if not several.all():
        rows[several] = rng.choice(rows[~several], several.sum())
    return rows


def _echoes(crop: Crop, kept: np.ndarray) -> list[np.ndarray]:
    if not {*ECHOES} <= crop.scene.field_ranges.keys():
        return [np.ones(len(kept))] * 2
    cells = crop.scene.cells.take(crop.rows[kept])
    return [crop.scene.field(cells, name) for name in ECHOES]
