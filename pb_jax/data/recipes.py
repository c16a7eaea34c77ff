"""Recipes: which coarser points and which tables the host builds for a backbone."""

import abc
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from pb_jax.geometry.farthest import farthest_points
from pb_jax.geometry.grid import assign_cells, barycentres, cell_members
from pb_jax.geometry.knn import KDTree
from pb_jax.geometry.radius import FIRST, NEAREST, NEAREST_IN_ORDER, radius_neighbors
from pb_jax.geometry.voxels import octants, offset_neighbors

CONVOLUTION_RADIUS = 2.5  # in cells of the level's grid
DEFORMABLE_LEVELS = 2  # the coarsest ones, which search twice as far

Tables = dict[str, np.ndarray]  # under the names that `Level` gives them


class Pyramid:
    """The points [n, 3] of every level of one crop, with a search tree for those levels that need one."""

    def __init__(self, points: list[np.ndarray]) -> None:
        self.points, self._trees, self._tables = points, dict[int, KDTree](), dict[tuple[int, int], np.ndarray]()

    def nearest(self, level: int, into: int, count: int) -> np.ndarray:
        """Return the rows [n, count] of level `into` that lie nearest to each point of `level`, nearest first."""
        if into not in self._trees:
            self._trees[into] = KDTree(self.points[into])
        if (known := self._tables.get((level, into))) is None or known.shape[1] < count:
            tree = self._trees[into]
            known = tree.neighbors(count) if level == into else tree.query(self.points[level], count)
            self._tables[level, into] = known
        return known[:, :count]


@dataclass(frozen=True)
class Recipe(abc.ABC):
    """How the host builds the levels of a crop, and the neighbour tables between them.

    Sampling is apart from connecting, so that a crop can be cut to fit before any table is paid for.
    """

    grid: float  # metres, at level 0
    levels: int
    up_width: int  # how many coarser points guided propagation reads

    voxels: ClassVar[bool] = False  # whether level 0 must hold one point in a voxel, and so cannot be turned later
    ignored: ClassVar[tuple[str, ...]] = ("batch.whole",)  # the settings that have no effect on it

    @abc.abstractmethod
    def sample(self, points: np.ndarray) -> list[np.ndarray]:
        """Return the points [n, 3] of every level of one crop, from those of level 0."""

    def widths(self, pyramids: Sequence[list[np.ndarray]], whole: float) -> tuple[int, ...]:
        """Return a table width for each level. A measured one leaves the share `whole` of neighbourhoods uncut."""
        return (16,) * self.levels

    @abc.abstractmethod
    def connect(self, pyramid: Pyramid, level: int, widths: Sequence[int]) -> Tables:
        """Build the tables that the backbone reads on one level."""

    def parents(self, points: np.ndarray, level: int) -> np.ndarray | None:
        """Return the cell [n, 1] of the next level that holds each point, or `None` if levels are subsets."""
        return None

    def neighbor_counts(self, points: np.ndarray, level: int) -> np.ndarray:
        """Count the entries [n] that each point's uncut neighbourhood would take; zero if its size is fixed."""
        return np.zeros(len(points), np.int32)


def _doubled_cells(points: np.ndarray, grid: float, level: int) -> np.ndarray:
    return assign_cells(points, grid * 2 ** (level + 1))[0][:, None]


@dataclass(frozen=True)
class NearestRecipe(Recipe):
    """Cell means on grids that double, with the 16 nearest points as `neighbors` and `down`, and `up`.

    This is what a backbone gets unless it chooses another recipe.
    """

    def sample(self, points: np.ndarray) -> list[np.ndarray]:
        pyramid = [points]
        for level in range(1, self.levels):
            pyramid.append(barycentres(pyramid[-1], self.grid * 2**level))
        return pyramid

    def parents(self, points: np.ndarray, level: int) -> np.ndarray:
        return _doubled_cells(points, self.grid, level)

    def connect(self, pyramid: Pyramid, level: int, widths: Sequence[int]) -> Tables:
        tables = {"neighbors": pyramid.nearest(level, level, widths[level])}
        if level > 0:
            tables["down"] = pyramid.nearest(level, level - 1, widths[level - 1])
        if level < self.levels - 1:
            tables["up"] = pyramid.nearest(level, level + 1, max(self.up_width, 3))
        return tables


@dataclass(frozen=True)
class OctreeRecipe(NearestRecipe):
    """Cell means on grids that double, the 8 nearest as `neighbors`, and `down` and `parent` along the cells."""

    def widths(self, pyramids: Sequence[list[np.ndarray]], whole: float) -> tuple[int, ...]:
        return (8,) * self.levels

    def connect(self, pyramid: Pyramid, level: int, widths: Sequence[int]) -> Tables:
        tables = {"neighbors": pyramid.nearest(level, level, widths[level])}
        if level > 0:
            parents = self.parents(pyramid.points[level - 1], level - 1)[:, 0]
            places, _ = cell_members(parents, len(pyramid.points[level]), np.arange(len(parents)))
            tables["down"] = np.full((len(pyramid.points[level]), 8), len(parents), np.int32)
            tables["down"][parents, places % 8] = np.arange(len(parents))  # only level 1 can have more children
        if level < self.levels - 1:
            tables["parent"] = self.parents(pyramid.points[level], level)
        return tables


@dataclass(frozen=True)
class RadiusRecipe(NearestRecipe):
    """KPConv: cell means on grids that double, and the nearest points within a radius."""

    deformable: bool = False

    ignored = ()

    def _radius(self, level: int, convolved: bool = True) -> float:
        wide = convolved and self.deformable and level >= max(self.levels - DEFORMABLE_LEVELS, 1)
        return CONVOLUTION_RADIUS * self.grid * 2 ** (level + wide)

    def neighbor_counts(self, points: np.ndarray, level: int) -> np.ndarray:
        return radius_neighbors(points, points, self._radius(level), 1, NEAREST)[1]

    def widths(self, pyramids: Sequence[list[np.ndarray]], whole: float) -> tuple[int, ...]:
        """Measure the widths, and round them to a multiple of 8, which suits vector units."""
        widths = []
        for level, crops in enumerate(zip(*pyramids, strict=True)):
            counts = [self.neighbor_counts(points, level) for points in crops]
            widths.append(8 * max(round(np.quantile(np.concatenate(counts), whole) / 8), 1))
        return tuple(widths)

    def connect(self, pyramid: Pyramid, level: int, widths: Sequence[int]) -> Tables:
        def search(into: int, width: int, keep: int = NEAREST) -> np.ndarray:
            radius = self._radius(into, convolved=into <= level)
            return radius_neighbors(pyramid.points[level], pyramid.points[into], radius, width, keep)[0]

        tables = {"neighbors": search(level, widths[level])}
        if level > 0:
            tables["down"] = search(level - 1, widths[level - 1])
        if level < self.levels - 1:
            tables["up"] = search(level + 1, self.up_width, NEAREST_IN_ORDER)
        return tables


@dataclass(frozen=True)
class FarthestRecipe(Recipe):
    """Each level is a quarter of the one below, by farthest point sampling.

    PointNet++ groups the first 32 in a ball. Point Transformer groups the nearest 16, and attends to as many, or on
    level 0 to 8.
    """

    balls: bool = True

    def sample(self, points: np.ndarray) -> list[np.ndarray]:
        # Every prefix of a farthest point order is itself such a sample, so one search serves all levels.
        order = farthest_points(points, max(len(points) // 4, 1))
        # Back in the order of level 0, in which neighbours in space are neighbours in memory.
        return [points, *(points[np.sort(order[: max(len(points) // 4**n, 1)])] for n in range(1, self.levels))]

    def widths(self, pyramids: Sequence[list[np.ndarray]], whole: float) -> tuple[int, ...]:
        return (32,) * self.levels if self.balls else (8, *(16,) * (self.levels - 1))

    def connect(self, pyramid: Pyramid, level: int, widths: Sequence[int]) -> Tables:
        points = pyramid.points
        tables = {} if self.balls else {"neighbors": pyramid.nearest(level, level, widths[level])}
        if level > 0 and self.balls:
            ball = self.grid * 2**level
            tables["down"] = radius_neighbors(points[level], points[level - 1], ball, widths[level - 1], FIRST)[0]
        elif level > 0:
            tables["down"] = pyramid.nearest(level, level - 1, widths[level])
        if level < self.levels - 1:
            tables["up"] = pyramid.nearest(level, level + 1, max(self.up_width, 3))
        return tables


@dataclass(frozen=True)
class PartitionRecipe(Recipe):
    """Point Transformer V2: the means of cells 3, then each time 2.5 times as large, and the nearest 16."""

    def _cells(self, points: np.ndarray, level: int) -> tuple[np.ndarray, float]:
        return points - points.min(axis=0, keepdims=True), self.grid * 3 * 2.5**level

    def sample(self, points: np.ndarray) -> list[np.ndarray]:
        pyramid = [points]
        for level in range(self.levels - 1):
            pyramid.append(barycentres(*self._cells(pyramid[-1], level)) + pyramid[-1].min(axis=0, keepdims=True))
        return pyramid

    def parents(self, points: np.ndarray, level: int) -> np.ndarray:
        return assign_cells(*self._cells(points, level))[0][:, None]

    def connect(self, pyramid: Pyramid, level: int, widths: Sequence[int]) -> Tables:
        tables = {"neighbors": pyramid.nearest(level, level, widths[level])}
        if level < self.levels - 1:
            tables["parent"] = self.parents(pyramid.points[level], level)
        return tables


@dataclass(frozen=True)
class VoxelRecipe(Recipe):
    """MinkUNet: the centres of occupied voxels that double, and a table entry for each offset of a kernel.

    Level 0 must hold at most one point in each voxel.
    """

    stem: int = 3  # the side of the first kernel

    voxels = True
    ignored = ("batch.whole", "batch.neighbors")

    def _coordinates(self, points: np.ndarray, level: int) -> np.ndarray:
        return np.floor(points.astype(np.float64) / (self.grid * 2**level)).astype(np.int64)

    def sample(self, points: np.ndarray) -> list[np.ndarray]:
        pyramid = [points]
        for size in (self.grid * 2**level for level in range(1, self.levels)):
            pyramid.append(((assign_cells(pyramid[-1], size)[1] + 0.5) * size).astype(np.float32))
        return pyramid

    def parents(self, points: np.ndarray, level: int) -> np.ndarray:
        return _doubled_cells(points, self.grid, level)

    def widths(self, pyramids: Sequence[list[np.ndarray]], whole: float) -> tuple[int, ...]:
        return (self.stem**3, *(27,) * (self.levels - 1))

    def connect(self, pyramid: Pyramid, level: int, widths: Sequence[int]) -> Tables:
        points = pyramid.points[level]
        coordinates = self._coordinates(points, level)
        tables = {"neighbors": offset_neighbors(coordinates, 3 if level else self.stem)}
        if level > 0:
            finer = pyramid.points[level - 1]
            tables["down"] = np.full((len(points), 8), len(finer), np.int32)
            places = self.parents(finer, level - 1)[:, 0], octants(self._coordinates(finer, level - 1))
            tables["down"][places] = np.arange(len(finer))
        if level < self.levels - 1:
            tables |= {"parent": self.parents(points, level), "octant": octants(coordinates)}
        return tables
