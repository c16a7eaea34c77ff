"""Training crops of a model that labels raw points: they are augmented first, and only then put into cells."""

import itertools
from dataclasses import replace

import numpy as np

from pb_jax.data.augment import random_matrix
from pb_jax.data.batch import RawPoints
from pb_jax.data.centres import Centres
from pb_jax.data.crops import Crop
from pb_jax.data.distort import bend
from pb_jax.data.features import CropView, Surroundings
from pb_jax.data.pipeline import Pipeline
from pb_jax.geometry.grid import assign_cells, cell_means, lowest_in_pixels
from pb_jax.scenes.blocks import SURROUND_CELLS, SURROUND_PIXEL, records_of
from pb_jax.scenes.scene import Scene

_PROBE_CELLS = 8  # the radius in which a place's density is measured
_MOST_COPIES = 8  # mirror images along each axis
_LATTICE_CELLS = 32  # a crop is moved by up to this much, so that cells fall anywhere


def draw_raw_crop(centres: Centres, pipeline: Pipeline, rng: np.random.Generator) -> Crop:
    """Cut a random crop at a random density, augment it, and return its cells with a sample of its raw points."""
    settings, (scene, centre) = pipeline.settings, centres.draw(rng)
    augment, grid = settings.augment, scene.grid
    present = len(scene.within(centre, _PROBE_CELLS * grid, "cylinder")[0]) / (np.pi * _PROBE_CELLS**2)
    sparsest, densest = sorted(augment.densities)
    # On a logarithmic scale, and more often dense than sparse, as scans are.
    thinned = densest * (sparsest / densest) ** (rng.random() ** 1.5 * (rng.random() < augment.thin_probability))
    density = min(present, thinned)
    radius = settings.crop.radius * np.sqrt(1 + 1 / max(density, sparsest))  # room for as many cells at any density

    rows, places, rank = _cut(scene, centre, radius, density / present, rng.random() < augment.mirror, pipeline, rng)
    matrix = random_matrix(rng, augment)
    crop = Crop(scene, rows, rank, places @ matrix.T.astype(np.float32), scene.cells["label"][rows], matrix)
    for augmentation in pipeline.augmentations:
        crop = augmentation(crop, rng)
    if not crop.own.any():
        return draw_raw_crop(centres, pipeline, rng)
    noise = rng.standard_normal(crop.points.shape, np.float32) * np.float32(augment.jitter)
    shift = np.float32(_LATTICE_CELLS * grid) * rng.random((1, 3), np.float32)
    crop = replace(crop, points=bend(np.asarray(crop.points, np.float32) + noise, rng, augment) + shift)
    return _in_cells(crop.taken(np.flatnonzero(crop.own)), Surroundings(crop.points, grid), pipeline, rng)


def _lowest_rows(scene: Scene) -> np.ndarray:
    """The lowest point of each pixel, as [3, n]: its x, by which they are sorted, its y, and its row."""
    size, parts = SURROUND_PIXEL * scene.grid, []
    for rows, cells in scene.cell_chunks():
        lowest = lowest_in_pixels(np.ascontiguousarray(cells["point"]), size)
        parts.append(np.vstack([cells["point"][lowest, :2].T, rows.start + lowest]))
    table = np.hstack(parts)
    return table[:, np.argsort(table[0], kind="stable")]


def _cut(
    scene: Scene,
    centre: np.ndarray,
    radius: float,
    share: float,
    mirrored: bool,
    pipeline: Pipeline,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the rows [n] of a crop and its surroundings, their places [n, 3] from the centre, and their ranks [n]."""
    reach, lowest = radius + SURROUND_CELLS * scene.grid, scene.table("lowest", _lowest_rows)
    size = np.maximum(scene.extent[:2], scene.grid)
    first, last = (
        np.clip((centre[:2] + side) // size, -_MOST_COPIES, _MOST_COPIES).astype(int) for side in (-reach, reach)
    )
    parts = []
    for copy in map(np.array, itertools.product(*map(range, first, last + 1)) if mirrored else [(0, 0)]):
        signs = np.r_[1 - 2 * (copy % 2), 1]
        seen_from = signs * (centre - np.r_[(copy + copy % 2) * size, 0])
        rows, rank = np.empty(0, np.int64), np.empty(0, np.float32)
        if not copy.any() or (np.abs(seen_from[:2] - size / 2) < size / 2 + radius).all():
            rows, rank = scene.within(seen_from, radius, pipeline.settings.crop.shape, share, int(rng.integers(2**62)))
        x, y, around = lowest[:, slice(*np.searchsorted(lowest[0], seen_from[0] + np.array([-reach, reach])))]
        distance = np.hypot(x - seen_from[0], y - seen_from[1])
        rows = np.concatenate([rows, around[(radius < distance) & (distance < reach)].astype(np.int64)])
        places = ((scene.cells["point"][rows] - seen_from[None]) * signs[None]).astype(np.float32)
        parts.append((rows, places, np.concatenate([rank, np.full(len(rows) - len(rank), np.inf, np.float32)])))
    rows, places, rank = map(np.concatenate, zip(*parts, strict=True))
    return rows, places, rank


def _in_cells(crop: Crop, surroundings: Surroundings, pipeline: Pipeline, rng: np.random.Generator) -> Crop:
    """Return a crop of the cells that hold the points of `crop`, with features, and targets for some of the points."""
    settings, scene = pipeline.settings, crop.scene
    cell, coordinates = assign_cells(crop.points, scene.grid)
    count, records = len(coordinates), scene.cells.take(crop.rows)
    member = np.empty(count, np.int64)
    member[cell] = np.arange(len(crop))
    # Sparse cells hold walls, wires and outliers, so their points are the likelier to be drawn.
    labelled = np.flatnonzero(crop.labels >= 0)
    keys = rng.random(len(labelled), np.float32) * np.sqrt(np.bincount(cell))[cell[labelled]]
    wanted = min(int(count * settings.batch.raw_share), len(labelled))
    sample = rng.permutation(labelled[np.argpartition(keys, wanted - 1)[:wanted]] if wanted else labelled[:0])

    def joined(values: np.ndarray) -> np.ndarray:
        return np.concatenate(
            [cell_means(np.ascontiguousarray(values), cell, count), values[sample]], dtype=values.dtype
        )

    # One call for both, so that their colours are augmented alike.
    points, both = joined(crop.points), records_of(records["point"][np.r_[member, sample]], joined(records["fields"]))
    view = CropView(scene, both, points, {}, crop.matrix, settings, rng, surroundings)
    features, real = pipeline.features.compute(view, crop.blank), np.ones(len(sample), bool)
    raw = RawPoints(points[count:], real, np.zeros(len(sample), np.int32), cell[sample, None], features[count:])
    cells = replace(crop.taken(member), points=points[:count], features=features[:count], attributes={})
    return replace(cells, targets=crop.found_targets(sample, pipeline), raw=raw).trimmed(settings.crop.max_points)
