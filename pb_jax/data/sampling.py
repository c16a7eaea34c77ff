"""Training batches, each a pure function of the seed and the step."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pb_jax.config.settings import CropSettings
from pb_jax.data.augment import random_matrix
from pb_jax.data.batch import Batch, pack
from pb_jax.data.centres import Centres
from pb_jax.data.crops import Crop
from pb_jax.data.distort import bend
from pb_jax.data.pipeline import Pipeline
from pb_jax.data.raw_crops import draw_raw_crop
from pb_jax.geometry.grid import assign_cells, cell_members
from pb_jax.scenes.scene import Scene

_CENTRE_NOISE = 0.1  # in crop radii
_FULL = 0.98  # a pack takes no further crop once a level is this full: the rest would be a scrap
_COLUMN_TRIES = 8
_VOXEL_SHIFT = 100  # cells


def _place(
    centres: Centres, crop: CropSettings, rng: np.random.Generator
) -> tuple[Scene, np.ndarray, np.ndarray, np.ndarray]:
    """Choose a scene, a crop's origin [3] in it, and its cells [n] with their squared distances from a random point."""
    for _ in range(_COLUMN_TRIES):
        scene, point = centres.draw(rng)
        if crop.centre == "scene":
            centre = scene.extent * [0.5, 0.5, 0]
        else:
            centre = point = point + crop.radius * np.clip(rng.normal(0, _CENTRE_NOISE, 3), -0.5, 0.5)
        rows, rank = scene.within(point, crop.radius, crop.shape)
        # A thin column would be mostly repeated points, so PointNet++ draws again.
        if not crop.resample or len(rows) > crop.max_points // 4:
            break
    return scene, centre, rows, rank


def draw_crop(centres: Centres, pipeline: Pipeline, rng: np.random.Generator) -> Crop:
    """Cut a random crop and augment it. It is never empty."""
    if (settings := pipeline.settings).model.raw_points:
        return draw_raw_crop(centres, pipeline, rng)
    augment, most = settings.augment, settings.crop.max_points
    scene, centre, rows, rank = _place(centres, settings.crop, rng)
    if settings.crop.centre == "scene" and pipeline.recipe.voxels:  # or the coarse voxels would never move
        centre = centre + settings.data.grid * rng.uniform(0, _VOXEL_SHIFT, 3)
    if settings.crop.resample:
        rows = np.resize(rng.choice(rows, min(len(rows), most), replace=False), most)
        rank = np.arange(len(rows))
    elif augment.thin_probability and rng.random() < augment.thin_probability:
        kept = rng.random(len(rows)) >= rng.uniform(min(augment.thin_shares), max(augment.thin_shares))
        kept[rank.argmin()] = True
        rows, rank = rows[kept], rank[kept]
    if settings.crop.keep == "random":
        rank = rng.random(len(rows))
    crop = Crop.cut(scene, rows, rank, centre, random_matrix(rng, augment), pipeline)
    if not pipeline.voxels:
        crop = crop.trimmed(most)
    for augmentation in pipeline.augmentations:
        crop = augmentation(crop, rng)
    noise = rng.standard_normal(crop.points.shape, np.float32) * np.float32(augment.jitter)
    crop = replace(crop, points=bend(np.asarray(crop.points, np.float32) + noise, rng, augment))
    if pipeline.voxels:
        voxel, coordinates = assign_cells(crop.points, settings.data.grid)
        places, _ = cell_members(voxel, len(coordinates), rng.permutation(len(crop)))
        crop = crop.taken(np.flatnonzero(places == 0))
    return crop.trimmed(most)


def _sample(centres: Centres, pipeline: Pipeline, rng: np.random.Generator) -> Crop:
    if pipeline.settings.model.raw_points:  # it comes with its features
        return draw_crop(centres, pipeline, rng)
    crop, mix = draw_crop(centres, pipeline, rng).with_features(pipeline, rng), pipeline.settings.augment.mix
    if mix and rng.random() < mix:
        return crop.overlaid(draw_crop(centres, pipeline, rng).with_features(pipeline, rng))
    return crop


def training_batch(centres: Centres, pipeline: Pipeline, step: int, numbers: Sequence[int] = (0,)) -> Batch:
    """Build the packs `numbers` of a step's batch. Each is filled with crops, of which the last is trimmed to fit."""
    capacities, packs = np.array(pipeline.settings.batch.capacities), []
    for number in numbers:
        rng = np.random.default_rng([pipeline.settings.train.seed, step, number])
        crops, room = [], capacities
        while (room > (1 - _FULL) * capacities).all():
            drawn = _sample(centres, pipeline, rng)
            crop, pyramid = drawn.shrunk(room, pipeline)
            crops.append(crop.as_batch(pyramid, pipeline))
            room = room - crops[-1].sizes
            if len(crop) < len(drawn):
                break
        packs.append(crops)
    return pack(packs, capacities.tolist(), math.ceil(capacities[0] * pipeline.settings.batch.raw_share))
