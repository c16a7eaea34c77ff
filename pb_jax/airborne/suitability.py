"""Whether generated structures would get true labels and features in some training data."""

from collections.abc import Iterable

import numpy as np

from pb_jax.airborne.structures import StructureClasses, over_roof
from pb_jax.airborne.terrain import STOREY
from pb_jax.config.settings import DataSettings
from pb_jax.data.builtin_features import local_heights, local_planes
from pb_jax.data.crops import Crop

_LAST_STANDARD_CODE = 18  # of LAS; a class above it may be the user's own for fences
_LEAST_POINTS = 100
_MOST = 0.4  # of a class's points must look the part; a building also has walls and edges
_LEVEL = 0.5  # |n_z| of a roof that slopes by 60°
_SMOOTH = 0.25  # cells off the plane
# Features that follow a point when it is lifted onto a roof, or for colour are blanked.
_FOLLOWING = {"one", "height", "relief", "shape", "intensity", "returns", "rgb"}


def suitable_structures(data: DataSettings, crops: Iterable[Crop]) -> tuple[bool, bool]:
    """Return whether generated houses, and generated yards, suit data of which `crops` are a sample."""
    classes = StructureClasses.of(data.classes)
    houses = classes.has_houses and set(data.features) <= _FOLLOWING and _look_the_part(classes, crops)
    standard = all(min(codes) <= _LAST_STANDARD_CODE for codes in data.classes.codes)
    return houses, houses and classes.has_yards and standard


def _look_the_part(classes: StructureClasses, crops: Iterable[Crop]) -> bool:
    """Check that the ground lies low and the roofs high, since other numberings have a 2 and a 6 as well."""
    ground, roofs = [], []
    for crop in crops:
        normals, spreads = local_planes(crop.points, crop.scene.grid)
        flat = (np.abs(normals[:, 2]) > _LEVEL) & (spreads[:, 0] < _SMOOTH * crop.scene.grid)
        over = local_heights(crop.points, crop.scene.grid, over_roof(crop))[:, -1]
        ground.append((flat & (over < STOREY / 4))[crop.labels == classes.ground])
        roofs.append((flat & (over > STOREY))[crop.labels == classes.building])
    return all(len(fits) >= _LEAST_POINTS and fits.mean() > _MOST for fits in map(np.concatenate, (ground, roofs)))
