"""Which classes are ground, buildings and unclassified things, as generated structures need to know."""

import functools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from pb_jax.airborne.terrain import STOREY
from pb_jax.config import Settings, given
from pb_jax.data.crops import Crop
from pb_jax.data.features import local_planes, relief
from pb_jax.errors import InputError
from pb_jax.scenes.classes import ClassTable

_LAST_STANDARD_CODE = 18  # of LAS; a class above it may be the user's own for fences
_LEAST_POINTS = 100
_MOST = 0.4  # of a class's points must look the part; a building also has walls and edges
_LEVEL = 0.5  # |n_z| of a roof that slopes by 60°
_SMOOTH = 0.25  # cells off the plane
# Features that follow a point when it is lifted onto a roof, or for colour are blanked.
_FOLLOWING = {"one", "height", "relief", "shape", "intensity", "returns", "rgb"}


class Roles(NamedTuple):
    """The indices of the classes with LAS's codes 1, 2 and 6; −1 for one that the model lacks."""

    other: int
    ground: int
    building: int

    @staticmethod
    @functools.cache
    def of(classes: tuple[str, ...]) -> "Roles":
        return Roles(*ClassTable.parse(classes).indices(np.array([1, 2, 6])).tolist())

    @property
    def has_houses(self) -> bool:
        return min(self.ground, self.building) >= 0 and self.ground != self.building

    @property
    def has_yards(self) -> bool:
        return self.has_houses and self.other not in (-1, self.ground, self.building)


def fitting_structures(settings: Settings, crops: Iterable[Crop]) -> tuple[bool, bool]:
    """Whether generated houses, and generated yards, would get true labels and features."""
    data = settings.data
    roles = Roles.of(given(data.classes))
    houses = roles.has_houses and set(given(data.features)) <= _FOLLOWING and _look_the_part(roles, crops)
    standard = all(min(codes) <= _LAST_STANDARD_CODE for codes in ClassTable.parse(given(data.classes)).codes)
    return houses, houses and roles.has_yards and standard


def check_structures(settings: Settings) -> None:
    roles, augment = Roles.of(given(settings.data.classes)), settings.augment
    if augment.houses and not roles.has_houses:
        raise InputError("augment.houses needs a class for the code 2, ground, and another for 6, building")
    if augment.yards and not roles.has_yards:
        raise InputError("augment.yards needs a class each for the codes 1, unclassified; 2, ground; and 6, building")


def _look_the_part(roles: Roles, crops: Iterable[Crop]) -> bool:
    """Data that number their classes in another way have a 2 and a 6 as well."""
    ground, roofs = [], []
    for crop in crops:
        normals, spreads = local_planes(crop.points, crop.scene.grid)
        flat = (np.abs(normals[:, 2]) > _LEVEL) & (spreads[:, 0] < _SMOOTH * crop.scene.grid)
        over = relief(crop.points, crop.over_roof, crop.scene.grid)[:, -1]
        ground.append((flat & (over < STOREY / 4))[crop.labels == roles.ground])
        roofs.append((flat & (over > STOREY))[crop.labels == roles.building])
    return all(len(fits) >= _LEAST_POINTS and fits.mean() > _MOST for fits in map(np.concatenate, (ground, roofs)))
