"""Training batches, each a pure function of the seed and the step."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pb_jax.airborne.roles import Roles
from pb_jax.airborne.structures import with_house, with_yard
from pb_jax.config import Settings, given
from pb_jax.data.augment import random_matrix, slope_matrix
from pb_jax.data.batch import Batch, pack
from pb_jax.data.centres import Centres
from pb_jax.data.crops import Crop, assemble, cut, fit
from pb_jax.data.distort import banked, bend, rebuilt
from pb_jax.geometry.grid import assign_cells, cell_members

_CENTRE_NOISE = 0.1  # in crop radii
_FULL = 0.98  # a pack takes no further crop once a level is this full: the rest would be a scrap
_COLUMN_TRIES = 8


def draw_crop(centres: Centres, settings: Settings, rng: np.random.Generator) -> Crop:
    """An augmented crop that is never empty."""
    radius, most = given(settings.crop.radius), settings.crop.max_points
    for _ in range(_COLUMN_TRIES):
        scene, point = centres.draw(rng)
        centre = point + radius * np.clip(rng.normal(0, _CENTRE_NOISE, 3), -0.5, 0.5)
        rows, rank = scene.within(centre, radius, settings.crop.shape)
        # A thin column would be mostly repeated points, so PointNet++ draws again.
        if not settings.crop.resample or len(rows) > given(most) // 4:
            break
    augment = settings.augment
    if settings.crop.resample:
        rows = np.resize(rng.choice(rows, min(len(rows), given(most)), replace=False), given(most))
        rank = np.arange(len(rows))
    elif augment.thin_probability and rng.random() < augment.thin_probability:
        kept = rng.random(len(rows)) >= rng.uniform(min(augment.thin_shares), max(augment.thin_shares))
        kept[rank.argmin()] = True
        rows, rank = rows[kept], rank[kept]
    if settings.crop.keep == "random":
        rank = rng.random(len(rows))
    crop = cut(scene, rows, rank, centre, random_matrix(rng, augment))
    if not settings.voxels:
        crop = crop.trimmed(most or len(crop))
    crop = _other_landscape(crop, settings, rng)
    noise = rng.standard_normal(crop.points.shape, np.float32) * np.float32(augment.jitter)
    crop = replace(crop, points=bend(crop.points + noise, rng, augment))
    if settings.voxels:
        voxel, coordinates = assign_cells(crop.points, given(settings.data.grid))
        places, _ = cell_members(voxel, len(coordinates), rng.permutation(len(crop)))
        crop = crop.taken(np.flatnonzero(places == 0))
    return crop.trimmed(most or len(crop))


def _other_landscape(crop: Crop, settings: Settings, rng: np.random.Generator) -> Crop:
    """Lower and pitched roofs, a bank, generated structures and a hillside, each by chance."""
    augment = settings.augment
    if augment.lower or augment.pitch:
        points, stay = rebuilt(crop.points, rng, augment)
        over_roof = crop.over_roof + (points[:, 2] - crop.points[:, 2])
        crop = replace(crop, points=points, over_roof=over_roof).taken(np.flatnonzero(stay))
    if augment.banks and rng.random() < augment.banks:
        crop = replace(crop, points=banked(crop.points, rng))
    for chance, build in ((augment.houses, with_house), (augment.yards, with_yard)):
        if chance and rng.random() < chance:
            crop = build(crop, rng, Roles.of(given(settings.data.classes)))
    if augment.slope and rng.random() < 0.5:
        shear = slope_matrix(rng, augment.slope)
        crop = replace(crop, points=crop.points @ shear.T.astype(np.float32), matrix=shear @ crop.matrix)
    return crop


def _sample(centres: Centres, settings: Settings, rng: np.random.Generator) -> Crop:
    crop = draw_crop(centres, settings, rng).described(settings, rng)
    if settings.augment.mix and rng.random() < settings.augment.mix:
        return crop.overlaid(draw_crop(centres, settings, rng).described(settings, rng))
    return crop


def training_batch(centres: Centres, settings: Settings, step: int, numbers: Sequence[int] = (0,)) -> Batch:
    """Those packs of a step's batch that `numbers` names. Each is filled with crops, the last trimmed to fit."""
    capacities = np.array(given(settings.batch.capacities))
    packs = []
    for number in numbers:
        rng = np.random.default_rng([settings.train.seed, step, number])
        crops, room = [], capacities
        while (room > (1 - _FULL) * capacities).all():
            drawn = _sample(centres, settings, rng)
            crop, pyramid = fit(drawn, room, settings)
            crops.append(assemble(crop, pyramid, settings))
            room = room - crops[-1].sizes
            if len(crop) < len(drawn):
                break
        packs.append(crops)
    return pack(packs, capacities.tolist())
