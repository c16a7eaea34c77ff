"""Real rooms of S3DIS Area 6, from a checkout of T0M0F/pointnet at 05ae2f8b5b. Their terms allow research only.

Each 1 m² column there was thinned to 4,096 points, so scores compare our own variants and are no S3DIS scores.
"""

from pathlib import Path

import numpy as np

from pb_jax import PointCloud
from pb_jax.io import COLOUR, LABEL

_NAMES = "ceiling floor wall beam column window door table chair sofa bookcase board clutter"
CLASSES = {name: code for code, name in enumerate(_NAMES.split())}
_VALIDATION = {f"office_{number}" for number in (4, 17, 21, 24, 31, 36)}
_KEPT_BACK = {f"office_{number}" for number in (7, 12, 15, 19, 25, 29, 35)} | {"hallway_4", "pantry_1"}


def _room(path: Path) -> PointCloud:
    labels = np.loadtxt(path.with_name(path.name.replace("_pred", "_gt")))
    rows = np.unique(np.column_stack([np.loadtxt(path, usecols=range(6)), labels]), axis=0)
    return PointCloud(rows[:, :3], dict(zip((*COLOUR, LABEL), rows[:, 3:].T.astype(np.uint8), strict=True)))


def real_rooms(checkout: Path) -> tuple[list[PointCloud], list[PointCloud]]:
    """Return the 22 training rooms and the six validation rooms. Nine more are left unread."""
    paths = sorted((checkout / "sem_seg/log6/dump").glob("Area_6_*_pred.txt"))
    named = {path.name.removeprefix("Area_6_").removesuffix("_pred.txt"): path for path in paths}
    training = [_room(path) for name, path in named.items() if name not in _VALIDATION | _KEPT_BACK]
    return training, [_room(named[name]) for name in sorted(_VALIDATION)]
