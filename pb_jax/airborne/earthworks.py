"""Generated retaining walls, cuttings, bridges and clearings, in the real ground of a training crop.

In the training tiles, nearly every upright wall is a building's. These walls look the same, with points on their faces
and parapets, so a network can only tell them apart by what lies behind them. All lengths are metres.
"""

from dataclasses import replace

import numpy as np

from pb_jax.airborne.landforms import Rng, between, bumps, random_frame
from pb_jax.airborne.structures import LasClasses, with_one_echo
from pb_jax.data.crops import Crop

_LEAST_CLEARANCE = 2.0  # under a bridge
_LEAST_GROUND = 200  # points


def with_wall(crop: Crop, rng: Rng, classes: LasClasses, radius: float) -> Crop:
    """Raise or sink a part of the crop behind an upright wall, which passes within `radius` of its centre."""
    u, v = random_frame(crop.points, rng)
    u, v, kind = u + rng.uniform(-0.7, 0.7) * radius, v + rng.uniform(-0.7, 0.7) * radius, rng.random()
    height, sunken = np.full(len(crop), between(rng, 1, 9), np.float32), rng.random() < 0.35
    if kind < 0.35:  # the edge of a terrace, which may bend
        inward = u + rng.uniform(-0.8, 0.8) * np.maximum(v, 0)
    elif kind < 0.6:  # its corner
        inward = np.minimum(u, v)
    else:  # a ramp, a yard or a platform
        inward = np.minimum(between(rng, 3, 40) - np.abs(u), v + rng.uniform(0, 40))
    if kind >= 0.6 or rng.random() < 0.4:  # the wall runs out, and there one walks up
        height = height * np.clip((rng.uniform(0, 40) - v) * (between(rng, 0.06, 0.35) / height) + 1, 0, 1)
    if rng.random() < 0.3:  # unlike a roof, the top may be uneven
        height = height * (1 + rng.uniform(0, 0.3) * bumps(u, v, rng, 2, 15))
    upward = -inward if sunken else inward
    rise = np.where(inward > 0, -height if sunken else height, 0)

    ground = (crop.labels == classes.ground) & (height > 1)
    face = np.flatnonzero(ground & (upward > 0) & (upward < rng.uniform(-0.1, 0.3)))
    rail = np.flatnonzero(ground & (upward > 0.3) & (upward < rng.uniform(0, 0.8)))
    rise[face] -= height[face] * rng.uniform(0, 0.9, len(face))
    rise[rail] += rng.uniform(0.5, 2) * rng.uniform(rng.uniform(0.4, 1), 1, len(rail))
    return _moved(crop, rise, np.r_[face, rail], classes.other)


def with_bridge(crop: Crop, rng: Rng, classes: LasClasses, radius: float) -> Crop:
    """Dig a cutting through the crop, and leave a strip of the ground across it as a bridge."""
    u, v = random_frame(crop.points, rng)
    u = u + rng.uniform(-0.5, 0.5) * radius
    depth, half = rng.uniform(4, 10), between(rng, 5, 30)
    dug = np.clip((half - np.abs(u)) * between(rng, 0.5, 5), 0, depth)
    across = between(rng, 1.5, 9) - np.abs(v + rng.uniform(-0.5, 0.5) * (radius + u))
    # Plants and buildings go down with the cutting's floor, since none stand on a bridge.
    deck = (across > 0) & (crop.labels == classes.ground)
    rise = np.where(deck | ((across > 0) & (dug < _LEAST_CLEARANCE)), 0, -dug)
    rise[(rail := deck & (dug > 0) & (across < rng.uniform(0, 0.4)))] = rng.uniform(0.5, 1.2)
    return _moved(crop, rise, np.flatnonzero(rail | (deck & (dug > _LEAST_CLEARANCE))), classes.bridge)


def with_clearing(crop: Crop, rng: Rng, classes: LasClasses) -> Crop:
    """Remove all but the ground from most or all of the crop. Steep land in the training tiles is nearly all wooded."""
    cleared = bumps(*random_frame(crop.points, rng), rng, 3, 15) > rng.uniform(-1.6, -0.2)
    if (bare := cleared & (crop.labels == classes.ground))[crop.own].sum() < _LEAST_GROUND:
        return crop
    rows = crop.rows.copy()
    rows[bare] = with_one_echo(crop, np.flatnonzero(bare), rng)
    return replace(crop, rows=rows).taken(np.flatnonzero(bare | ~cleared))


def _moved(crop: Crop, rise: np.ndarray, built: np.ndarray, label: int) -> Crop:
    """Raise each point by `rise` [n], and give those at the indices `built` the `label`."""
    points, labels = crop.points.copy(), crop.labels.copy()
    points[:, 2] += rise
    labels[built] = label
    return replace(crop, points=points, labels=labels)
