"""A covering of a scene that is planned in advance and visits every cell.

A lattice splits the scene into cores. Each crop holds one core whole, and as much context as fits.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from pb_jax.config import Settings
from pb_jax.data.augment import random_matrix, view_matrix
from pb_jax.data.batch import Batch
from pb_jax.data.crops import Crop
from pb_jax.data.pipeline import Pipeline
from pb_jax.geometry.grid import assign_cells, cell_members
from pb_jax.scenes.scene import COLUMN_CELLS, Scene

# The side of a core in crop radii. A round crop reaches a little past its core's corners, and columns overlap by
# half, as in PointNet++'s sliding test.
_PITCH = {"cylinder": 1.3, "sphere": 0.8 * 2 / np.sqrt(3), "column": 1.0}
# In crop radii: the crops of cores this near a cloud vote on it, and they see this far into adjacent clouds.
CORE_REACH, CONTEXT_REACH = 0.5, 2.25
_MAX_CORE_SHARE = 0.7  # of a crop that had to shrink; with less context than that, the core is halved


class Piece(NamedTuple):
    """A crop that is ready for the network, and how its answers count."""

    inputs: Batch
    rows: np.ndarray  # [n] cells of the scene
    input_rows: np.ndarray  # [n] the row of `inputs` that answers for each; several cells may share one
    weights: np.ndarray  # [n] above zero, highest at the centre
    matrix: np.ndarray  # [3, 3] the linear map that its points went through


@dataclass(frozen=True)
class Covering:
    """The crops of one vote on one scene."""

    scene: Scene
    pipeline: Pipeline
    vote: int  # 0 sees the scene as it is; later ones shift the lattice, and augment each crop or take a view
    start: np.ndarray  # [3]
    pitch: np.ndarray  # [3]

    @classmethod
    def plan(cls, scene: Scene, pipeline: Pipeline, vote: int = 0) -> "Covering":
        """Lay a lattice of cores over `scene`."""
        settings = pipeline.settings
        pitch = np.full(3, _PITCH[settings.crop.shape] * settings.crop.radius)
        start = -pitch * np.random.default_rng([settings.train.seed, vote]).random(3)
        span = scene.extent + scene.grid
        if vote == 0 or (span < pitch).all():  # divide the scene evenly, which leaves no slivers at its edges
            start, pitch = np.full(3, -scene.grid / 2), span / np.ceil(span / pitch)
        if settings.crop.shape != "sphere":  # one layer holds the whole height, bar points far above or below
            pitch[2] = COLUMN_CELLS * scene.grid
            start[2] = (scene.extent[2] - pitch[2]) / 2
        return cls(scene, pipeline, vote, start, pitch)

    @property
    def settings(self) -> Settings:
        """The settings of the model."""
        return self.pipeline.settings

    def _lattice(self, points: np.ndarray) -> np.ndarray:
        return np.floor((points - self.start[None]) / self.pitch[None])

    def cores(self) -> np.ndarray:
        """List the lattice coordinates and pass [cores, 4] of each core whose crop sees the cloud itself.

        They come row by row, so that neighbours in time are neighbours on disk. Those of stray cells come
        last, where they change nothing for the others.
        """
        scene, reach = self.scene, CORE_REACH * self.settings.crop.radius + self.scene.grid
        near, far = [], []
        for rows, cells in scene.cell_chunks():
            bulk, strays = np.split(cells["point"], [max(len(scene) - scene.strays - rows.start, 0)])
            near.append(assign_cells(self._lattice(bulk[scene.near_own(bulk, reach)]), 1.0)[1].copy())
            far.append(assign_cells(self._lattice(strays), 1.0)[1].copy())
        ordered = np.vstack([np.unique(np.vstack(near), axis=0), *far])
        cores = assign_cells(ordered.astype(np.float64), 1.0)[1]  # each once, in that order
        if not self.settings.predict.passes:
            return np.pad(cores, ((0, 0), (0, 1)))
        passes = [self._voxel_members(self._cells_of(core))[1].max() for core in cores]
        return np.column_stack([np.repeat(cores, passes, axis=0), np.concatenate([np.arange(n) for n in passes])])

    def _centre(self, core: np.ndarray) -> np.ndarray:
        return self.start + (core + 0.5) * self.pitch

    def _within(self, centre: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.scene.within(centre, self.settings.crop.radius, self.settings.crop.shape)

    def _cells_of(self, core: np.ndarray) -> np.ndarray:
        rows, _ = self._within(self._centre(core))
        return rows[(self._lattice(self.scene.cells["point"][rows]) == core[None]).all(axis=1)]

    def _voxel_members(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each cell's place [n] in its voxel of the scene's grid, and that voxel's count [n]."""
        voxel, coordinates = assign_cells(self.scene.cells["point"][rows], self.scene.grid)
        places, counts = cell_members(voxel, len(coordinates), np.arange(len(rows)))
        return places, counts[voxel]

    def _in_pass(self, rows: np.ndarray, number: int) -> np.ndarray:
        """Which of `rows` a pass sees: all, or with `predict.passes` point `number` mod count of each voxel."""
        if not self.settings.predict.passes:
            return np.ones(len(rows), bool)
        places, counts = self._voxel_members(rows)
        return places == number % counts

    def pieces(self, job: np.ndarray) -> list[Piece]:
        """Build the crops that together hold every cell of one core in one pass: a row of `cores`."""
        crop, views, core, number = self.settings.crop, self.settings.predict.views, job[:3], int(job[3])
        rng = np.random.default_rng([self.settings.train.seed, self.vote, *(core % 2**32).tolist()])
        if views:
            matrix = view_matrix(*views[self.vote % len(views)])
        else:
            matrix = random_matrix(rng, self.settings.augment) if self.vote else np.eye(3)
        if not crop.resample:
            rows = self._cells_of(core)
            return list(self._around(rows[self._in_pass(rows, number)], matrix, number))
        rows, _ = self._within(centre := self._centre(core))
        # Random shares of the column, the last filled up with repeats, are what the network was trained on.
        size = min(crop.max_points, self.settings.batch.capacities[0])
        shares = np.resize(rng.permutation(rows), (-(-len(rows) // size), size))
        return [piece for share in shares for piece in self._whole(share, centre, matrix)]

    def _fitted(self, crop: Crop) -> tuple[Crop, list[np.ndarray]]:
        crop = crop.trimmed(self.settings.predict.max_points)
        return crop.shrunk(np.array(self.settings.batch.capacities), self.pipeline)

    def _piece(self, crop: Crop, pyramid: list[np.ndarray], weights: np.ndarray) -> Piece:
        inputs = crop.with_features(self.pipeline).as_batch(pyramid, self.pipeline)
        return Piece(inputs, crop.rows, np.arange(len(crop)), weights, crop.matrix)

    def _whole(self, rows: np.ndarray, centre: np.ndarray, matrix: np.ndarray) -> Iterator[Piece]:
        while len(rows):
            crop, pyramid = self._fitted(
                Crop.cut(self.scene, rows, np.arange(len(rows)), centre, matrix, self.pipeline)
            )
            yield self._piece(crop, pyramid, np.ones(len(crop), np.float32))
            rows = rows[len(crop) :]

    def _around(self, core: np.ndarray, matrix: np.ndarray, number: int) -> Iterator[Piece]:
        """One crop around the cells `core`, or if they leave too little room for context, those of each half."""
        points = self.scene.cells["point"][core]
        low, high = points.min(axis=0), points.max(axis=0)
        centre = (low + high) / 2
        rows, squared = self._within(centre)
        in_core = np.isin(rows, core)
        seen = in_core | self._in_pass(rows, number)
        rank = squared - 2 * in_core  # the core ranks first
        whole = Crop.cut(self.scene, rows[seen], rank[seen], centre, matrix, self.pipeline)
        shared = self.pipeline.voxels and not self.settings.predict.passes
        offered, stand_ins = _one_in_each_voxel(whole, self.scene.grid) if shared else (whole, whole.rows)
        crop, pyramid = self._fitted(offered)
        if len(crop) < len(offered) and (offered.rank < 0).sum() > max(_MAX_CORE_SHARE * len(crop), 1):
            sides = (high - low)[: 3 if self.settings.crop.shape == "sphere" else 2]
            for half in np.array_split(core[np.argsort(points[:, sides.argmax()])], 2):
                yield from self._around(half, matrix, number)
            return
        squared = crop.rank + 2 * (crop.rank < 0)
        piece = self._piece(crop, pyramid, np.square(1 - squared / (squared.max() + 1e-9)) + 1e-3)
        if shared:
            answered, order = np.isin(stand_ins, crop.rows), np.argsort(crop.rows)
            inputs = order[np.searchsorted(crop.rows, stand_ins[answered], sorter=order)]
            piece = piece._replace(rows=whole.rows[answered], input_rows=inputs, weights=piece.weights[inputs])
        yield piece


def _one_in_each_voxel(crop: Crop, size: float) -> tuple[Crop, np.ndarray]:
    """The first point of each voxel, ranked as its best one, and the cell [n] that stands in for each point."""
    voxel, coordinates = assign_cells(crop.points, size)
    first = np.flatnonzero(cell_members(voxel, len(coordinates), np.arange(len(crop)))[0] == 0)
    rank = crop.rank[first]  # voxels are numbered in order of first appearance
    np.minimum.at(rank, voxel, crop.rank)
    return replace(crop.taken(first), rank=rank), crop.rows[first][voxel]
