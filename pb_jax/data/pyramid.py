"""The levels of one crop: the backbone's tables, and those that guidance and Retro-FPN add."""

import numpy as np

from pb_jax.config import per_level
from pb_jax.data.batch import Level
from pb_jax.data.pipeline import Pipeline
from pb_jax.data.recipes import Pyramid, Tables
from pb_jax.geometry.knn import KDTree


def connected_levels(points: list[np.ndarray], pipeline: Pipeline) -> tuple[Level, ...]:
    """Build the neighbour tables of one crop, given the points [n, 3] of each of its levels."""
    settings, recipe, pyramid = pipeline.settings, pipeline.recipe, Pyramid(points)
    tables = [recipe.connect(pyramid, level, settings.batch.neighbors) for level in range(len(points))]
    model = settings.model
    if model.raw_points or (model.direction and model.direction_head == "vector"):
        tables[0]["nearest"] = pyramid.nearest(0, 0, model.k)
    for level in () if model.raw_points else model.guided:
        if "up" not in tables[level]:
            tables[level]["up"] = pyramid.nearest(level, level + 1, settings.model.k)
        if level > 0:
            tables[level]["anchor"] = pyramid.nearest(level, 0, 1)
    if settings.model.retro:
        _add_retro_tables(tables, pyramid, pipeline)
    return tuple(
        Level(own, np.ones(len(own), bool), np.zeros(len(own), np.int32), **tables[level])
        for level, own in enumerate(points)
    )


def _add_retro_tables(tables: list[Tables], pyramid: Pyramid, pipeline: Pipeline) -> None:
    """Add what each level attends to, and the way by which labels reach it."""
    settings, recipe = pipeline.settings, pipeline.recipe
    points, top = pyramid.points, settings.retro.height - 1
    counts, rates = (per_level(values, len(points)) for values in (settings.retro.k, settings.retro.rates))
    # Seeded by the crop: augmentation makes it a new draw in training, and a prediction repeats.
    rng = np.random.default_rng([len(own) for own in points])
    kept = {}
    for level in range(1, top + 1):
        if rates[level] > 1:
            tables[level]["kept"] = rng.permutation(len(points[level])) < max(len(points[level]) // rates[level], 1)
            kept[level] = np.flatnonzero(tables[level]["kept"])
        if (parents := tables[level - 1].get("parent")) is None:
            parents = recipe.parents(points[level - 1], level - 1)
        if parents is not None:
            tables[level - 1]["parent"] = parents
        elif "anchor" not in tables[level]:
            tables[level]["anchor"] = pyramid.nearest(level, 0, 1)
    for level in range(top + 1):
        into, name = (level + 1, "sources") if level < top else (level, "peers")
        if into in kept:
            rows = np.append(kept[into], len(points[into])).astype(np.int32)
            tables[level][name] = rows[KDTree(points[into][kept[into]]).query(points[level], counts[level])]
        else:
            tables[level][name] = pyramid.nearest(level, into, counts[level])
