"""Whether generated buildings would get true labels and features in some training data."""

from collections.abc import Iterable

import numpy as np

from pb_jax.airborne.structures import LasClasses
from pb_jax.airborne.terrain import STOREY
from pb_jax.config.settings import DataSettings
from pb_jax.data.builtin_features import local_heights, local_planes
from pb_jax.data.crops import Crop

_LEAST_POINTS = 100
_MOST = 0.4  # of a class's points must look the part; a building also has walls and edges
_LEVEL = 0.5  # |n_z| of a roof that slopes by 60°
_SMOOTH = 0.25  # cells off the plane
# Features that follow a point when it is lifted onto a roof, or for colour are blanked.
_FOLLOWING = {"one", "elevation", "climb", "height", "relief", "shape", "intensity", "returns", "echoes", "rgb"}


def suit_buildings(data: DataSettings, crops: Iterable[Crop]) -> bool:
    """Return whether generated buildings suit data of which `crops` are a sample.

    The ground must lie low and the roofs high, since other numberings of classes have a 2 and a 6 as well.
    """
    classes, ground, roofs = LasClasses.of(data.classes), [], []
    if not (classes.has_buildings and set(data.features) <= _FOLLOWING):
        return False
    for crop in crops:
        normals, spreads = local_planes(crop.points, data.grid)
        flat = (np.abs(normals[:, 2]) > _LEVEL) & (spreads[:, 0] < _SMOOTH * data.grid)
        over = local_heights(crop.points, data.grid)[:, -1]
        ground.append((flat & (over < STOREY / 4))[crop.labels == classes.ground])
        roofs.append((flat & (over > STOREY))[crop.labels == classes.building])
    return all(len(fits) >= _LEAST_POINTS and fits.mean() > _MOST for fits in map(np.concatenate, (ground, roofs)))
