"""Generated houses, sheds and fences, put up on the real ground of a training crop.

A few tiles hold only a few buildings, and a network learns those by heart. Here ground points are lifted to make a
roof, so it has the scan's own density and pattern. All lengths are metres.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pb_jax.airborne.roofs import OVER_ROOF
from pb_jax.config import ClassTable
from pb_jax.data.crops import Crop

_LEAST_GROUND = 100  # points
_SITES = 4  # that are tried
_OPEN_GROUND = 0.3  # the least share of a site's points; under a thick crown, a roof would be a few stray ones
_CLEARANCE = 0.3  # what is this far above a new roof may stay, as a crown over it
_NOISE = 0.02
_HALLS, _FLAT_ROOFS, _HIPPED_ROOFS = 0.15, 0.45, 0.3  # shares


class StructureClasses(NamedTuple):
    """The indices of the classes with LAS's codes 1, 2 and 6; −1 for one that the model lacks."""

    other: int
    ground: int
    building: int

    @staticmethod
    def of(table: ClassTable) -> "StructureClasses":
        """Find those classes in a model's table."""
        return StructureClasses(*table.indices(np.array([1, 2, 6])).tolist())

    @property
    def has_houses(self) -> bool:
        """Whether ground and buildings are two classes of the model."""
        return min(self.ground, self.building) >= 0 and self.ground != self.building

    @property
    def has_yards(self) -> bool:
        """Whether there is a third class for sheds and fences."""
        return self.has_houses and self.other not in (-1, self.ground, self.building)


def over_roof(crop: Crop) -> np.ndarray:
    """Return metres [n] above the ground under a roof, and −inf beside roofs or if no feature looks for them."""
    return crop.attributes.get(OVER_ROOF, np.full(len(crop), -np.inf, np.float32))


class Block(NamedTuple):
    """A box under a roof whose ridge runs along x, in the frame of its structure."""

    middle: np.ndarray  # [2]
    half: np.ndarray  # [2] of its length and width
    eaves: float
    pitch: float = 0.0  # rise over run
    hipped: bool = False

    def heights(self, places: np.ndarray) -> np.ndarray:
        """Return the height [n] of the roof over `places` [n, 2]; zero outside."""
        inward_x, inward_y = (self.half[axis] - np.abs(places[:, axis] - self.middle[axis]) for axis in (0, 1))
        inward = np.minimum(inward_x, inward_y)
        return np.where(inward >= 0, self.eaves + self.pitch * (inward if self.hipped else inward_y), 0)


class Site(NamedTuple):
    """Where in a crop a structure stands."""

    origin: np.ndarray  # [3] a point of the ground
    turn: np.ndarray  # [2, 2] from the structure's frame to the crop's
    heights: np.ndarray  # [n] of the structure at each point of the crop; zero beside it


def _between(rng: np.random.Generator, least: float, most: float, count: int | None = None) -> np.ndarray:
    """Draw evenly on a log scale."""
    return np.exp(rng.uniform(np.log(least), np.log(most), count))


def _house(rng: np.random.Generator) -> list[Block]:
    """A hall, or a few wings, with chimneys and dormers."""
    hall, blocks = rng.random() < _HALLS, list[Block]()
    for _ in range(rng.integers(1, 6)):
        half = _between(rng, 8, 20, 2) if hall and not blocks else _between(rng, 1.8, 7, 2)
        beside = blocks[rng.integers(len(blocks))] if blocks else None
        middle = np.zeros(2) if beside is None else beside.middle + (beside.half + half) * rng.uniform(-1, 1, 2)
        pitch = rng.uniform(0, 0.05) if rng.random() < _FLAT_ROOFS else min(rng.uniform(0.2, 1.4), 6 / half[1])
        blocks.append(Block(middle, half, float(_between(rng, 2.4, 11)), pitch, rng.random() < _HIPPED_ROOFS))
    for host in (blocks[i] for i in rng.integers(len(blocks), size=rng.integers(6))):
        middle = host.middle + host.half * rng.uniform(-0.8, 0.8, 2)
        blocks.append(Block(middle, _between(rng, 0.3, 1.5, 2), host.heights(middle[None])[0] + rng.uniform(0.4, 1.8)))
    return blocks


def _shed(rng: np.random.Generator) -> list[Block]:
    return [Block(np.zeros(2), _between(rng, 0.7, 1.9, 2), rng.uniform(1.5, 2.3), rng.uniform(0, 0.3))]


def _fence(rng: np.random.Generator) -> list[Block]:
    return [Block(np.zeros(2), np.array([rng.uniform(2, 10), rng.uniform(0.05, 0.15)]), rng.uniform(0.7, 2.1))]


def with_house(crop: Crop, rng: np.random.Generator, classes: StructureClasses) -> Crop:
    """Put a random house or hall on the crop's ground, if there is room."""
    return _erected(crop, _house(rng), classes.building, rng.uniform(0, 1.5), rng, classes)


def with_yard(crop: Crop, rng: np.random.Generator, classes: StructureClasses) -> Crop:
    """Put up to three random sheds and fences on the crop's ground."""
    for _ in range(rng.integers(1, 4)):
        crop = _erected(crop, (_shed, _fence)[rng.integers(2)](rng), classes.other, rng.uniform(0, 4), rng, classes)
    return crop


def _skyline(blocks: list[Block], places: np.ndarray) -> np.ndarray:
    return np.max([block.heights(places) for block in blocks], axis=0)


def _wall_points(blocks: list[Block], density: float, rng: np.random.Generator) -> np.ndarray:
    """[n, 3] on the walls that no other block hides. A scanner sees some walls far better than others."""
    points = []
    for block in blocks:
        for axis, side in ((0, -1), (0, 1), (1, -1), (1, 1)):
            area = 2 * block.half[1 - axis] * block.eaves
            shares = rng.uniform(-1, 1, (rng.poisson(2 * density * rng.random() ** 2 * area), 3))
            shares[:, axis] = side * 1.001
            places = block.middle[None] + block.half[None] * shares[:, :2]
            points.append(np.column_stack([places, block.eaves * np.abs(shares[:, 2])]))
    walls = np.vstack(points)
    return walls[walls[:, 2] > _skyline(blocks, walls) + _CLEARANCE]


def _site_for(blocks: list[Block], crop: Crop, ground: int, rng: np.random.Generator) -> Site | None:
    """Choose a random site, unless all that are tried are too overgrown or too steep."""
    on_ground = np.flatnonzero(crop.labels == ground)
    if len(on_ground) < _LEAST_GROUND:
        return None
    for origin in crop.points[rng.choice(on_ground, _SITES)]:
        angle = rng.uniform(0, 2 * np.pi)
        turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        heights = _skyline(blocks, (crop.points[:, :2] - origin[None, :2]) @ turn)
        rises = crop.points[on_ground[heights[on_ground] > 0], 2] - origin[2]
        if len(rises) > _OPEN_GROUND * np.count_nonzero(heights) and np.abs(rises).max() < blocks[0].eaves / 2:
            return Site(origin, turn, heights)
    return None


def _erected(
    crop: Crop,
    blocks: list[Block],
    label: int,
    wall_density: float,
    rng: np.random.Generator,
    classes: StructureClasses,
) -> Crop:
    """`crop` with `blocks` on its ground. `wall_density` is in points per m²."""
    if (site := _site_for(blocks, crop, classes.ground, rng)) is None:
        return crop
    base, z, under, house = site.origin[2], crop.points[:, 2], site.heights > 0, label == classes.building
    roof = base + site.heights + rng.normal(0, _NOISE, len(crop))
    covered = under & (z < roof + _CLEARANCE)
    lifted = covered & np.isin(crop.labels, (classes.ground, classes.building))
    felled = under & (crop.labels != classes.building) & (house and rng.random() < 0.5)
    z = np.where(lifted, roof, z)
    roofed = replace(
        crop,
        points=np.column_stack([crop.points[:, :2], z]).astype(np.float32),
        labels=np.where(lifted, label, crop.labels),
        attributes=crop.attributes | {OVER_ROOF: np.where(under & house, z - base, over_roof(crop))},
        blank=crop.blank | {"rgb"},  # a generated roof has the colours of the ground that it was lifted from
    )
    walls = _wall_points(blocks, wall_density, rng)
    walls = np.column_stack([walls[:, :2] @ site.turn.T, walls[:, 2]]) + site.origin[None]
    return _with_walls(roofed, np.flatnonzero(lifted | ~(covered | felled)), walls, label, rng)


def _with_walls(crop: Crop, kept: np.ndarray, walls: np.ndarray, label: int, rng: np.random.Generator) -> Crop:
    """The points `kept`, and those `walls` [n, 3] that lie within the crop.

    They take the fields of random points of any class: like a crown, a wall splits pulses.
    """
    outward = np.square(walls[:, :2]).sum(axis=1) / np.square(crop.points[:, :2]).sum(axis=1).max()
    seen, new = np.flatnonzero(outward < 1), slice(len(kept), None)
    result = crop.taken(np.r_[kept, rng.integers(len(crop), size=len(seen))])
    result.points[new], result.rank[new] = walls[seen], crop.rank.max() * outward[seen]
    result.labels[new], result.attributes[OVER_ROOF][new] = label, -np.inf
    return result
