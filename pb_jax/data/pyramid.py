"""Recipes: which coarser points and which tables the host builds for a backbone."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from pb_jax.config import Settings, given
from pb_jax.data.batch import Level
from pb_jax.geometry.farthest import farthest_points
from pb_jax.geometry.grid import barycentres
from pb_jax.geometry.knn import KDTree
from pb_jax.geometry.radius import FIRST, NEAREST, NEAREST_IN_ORDER, radius_neighbors

CONVOLUTION_RADIUS = 2.5  # in cells of the level's grid


class Recipe(Protocol):
    """Sampling is apart from connecting so that a crop can be cut to fit before any table is paid for."""

    def sample(self, points: np.ndarray) -> list[np.ndarray]:
        """The points [n, 3] of every level of one crop, from those of level 0."""

    def widths(self, pyramids: Sequence[list[np.ndarray]], whole: float) -> tuple[int, ...]:
        """A table width for each level that leaves the share `whole` of neighbourhoods uncut."""

    def connect(self, points: list[np.ndarray], level: int, widths: Sequence[int]) -> dict[str, np.ndarray]:
        """The tables of one level, under the names that `Level` gives them."""


@dataclass(frozen=True)
class GridRecipe:
    """KPConv: barycentres on grids that double, and the nearest points within a radius."""

    grid: float
    levels: int
    up_width: int

    def sample(self, points: np.ndarray) -> list[np.ndarray]:
        pyramid = [points]
        for level in range(1, self.levels):
            pyramid.append(barycentres(pyramid[-1], self.grid * 2**level))
        return pyramid

    def _radius(self, level: int) -> float:
        return CONVOLUTION_RADIUS * self.grid * 2**level

    def widths(self, pyramids: Sequence[list[np.ndarray]], whole: float) -> tuple[int, ...]:
        """To the nearest multiple of 8, which suits vector units."""
        widths = []
        for level, crops in enumerate(zip(*pyramids, strict=True)):
            counts = [radius_neighbors(points, points, self._radius(level), 1, NEAREST)[1] for points in crops]
            widths.append(8 * max(round(np.quantile(np.concatenate(counts), whole) / 8), 1))
        return tuple(widths)

    def connect(self, points: list[np.ndarray], level: int, widths: Sequence[int]) -> dict[str, np.ndarray]:
        def search(into: int, width: int, keep: int = NEAREST) -> np.ndarray:
            return radius_neighbors(points[level], points[into], self._radius(into), width, keep)[0]

        tables = {"neighbors": search(level, widths[level])}
        if level > 0:
            tables["down"] = search(level - 1, widths[level - 1])
        if level < self.levels - 1:
            tables["up"] = search(level + 1, self.up_width, NEAREST_IN_ORDER)
        return tables


@dataclass(frozen=True)
class FarthestRecipe:
    """PointNet++: a quarter of the points by farthest point sampling, and the first 32 in a ball."""

    grid: float
    levels: int
    up_width: int

    def sample(self, points: np.ndarray) -> list[np.ndarray]:
        # Every prefix of a farthest point order is itself such a sample, so one search serves all levels.
        ordered = points[farthest_points(points, max(len(points) // 4, 1))]
        return [points, *(ordered[: max(len(points) // 4**level, 1)] for level in range(1, self.levels))]

    def widths(self, pyramids: Sequence[list[np.ndarray]], whole: float) -> tuple[int, ...]:
        return (32,) * self.levels

    def connect(self, points: list[np.ndarray], level: int, widths: Sequence[int]) -> dict[str, np.ndarray]:
        tables = {}
        if level > 0:
            ball = self.grid * 2**level
            tables["down"] = radius_neighbors(points[level], points[level - 1], ball, widths[level - 1], FIRST)[0]
        if level < self.levels - 1:
            tables["up"] = KDTree(points[level + 1]).query(points[level], self.up_width)
        return tables


def recipe_of(settings: Settings) -> Recipe:
    model, grid = settings.model, given(settings.data.grid)
    if model.backbone == "pointnet2":
        return FarthestRecipe(grid, model.levels, max(model.k, 3))
    return GridRecipe(grid, model.levels, model.k)


def connected_levels(points: list[np.ndarray], settings: Settings, *, anchors: bool) -> tuple[Level, ...]:
    """The levels of one sampled crop. Only guided propagation above level 0 needs `anchors`."""
    recipe, finest = recipe_of(settings), KDTree(points[0]) if anchors else None
    return tuple(
        Level(
            own,
            np.ones(len(own), bool),
            np.zeros(len(own), np.int32),
            anchor=finest.query(own, 1) if finest and level else None,
            **recipe.connect(points, level, given(settings.batch.neighbors)),
        )
        for level, own in enumerate(points)
    )
