"""A covering of a scene that is planned in advance and visits every cell.

A lattice splits the scene into cores. Each crop holds one core whole, and as much context as fits.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pb_jax.config import Settings, given
from pb_jax.data.augment import random_matrix
from pb_jax.data.batch import Batch
from pb_jax.data.crops import Crop, assemble, cut, fit
from pb_jax.data.scene import COLUMN_CELLS, Scene
from pb_jax.geometry.grid import assign_cells

# The side of a core in crop radii. Round crops reach 1.25 times as far as their core's corners, and
# columns overlap by half, as in PointNet++'s sliding test.
_PITCH = {"cylinder": 0.8 * 2 / np.sqrt(2), "sphere": 0.8 * 2 / np.sqrt(3), "column": 1.0}
# In crop radii: the crops of cores this near a cloud vote on it, and they see this far into adjacent clouds.
CORE_REACH, CONTEXT_REACH = 0.5, 2.25
_MAX_CORE_SHARE = 0.6  # of a crop that had to shrink; with less context than that, the core is halved


class Piece(NamedTuple):
    """A crop that is ready for the network, and how its answers count."""

    inputs: Batch
    rows: np.ndarray  # [n] cells of the scene
    input_rows: np.ndarray  # [n] the row of `inputs` that answers for each; several cells may share one
    weights: np.ndarray  # [n] above zero, highest at the centre
    matrix: np.ndarray  # [3, 3] the linear map that its points went through


@dataclass(frozen=True)
class Covering:
    scene: Scene
    settings: Settings
    vote: int  # 0 sees the scene as it is; later ones shift the lattice and augment each crop
    start: np.ndarray  # [3]
    pitch: np.ndarray  # [3]

    @classmethod
    def plan(cls, scene: Scene, settings: Settings, vote: int = 0) -> "Covering":
        pitch = np.full(3, _PITCH[settings.crop.shape] * given(settings.crop.radius))
        upright = settings.crop.shape != "sphere"
        if upright:
            pitch[2] = COLUMN_CELLS * scene.grid
        shifted = -pitch * np.random.default_rng([settings.train.seed, vote]).random(3)
        # An axis that is not shifted is divided evenly, which leaves no slivers at the scene's edges.
        span, even = scene.extent + scene.grid, np.array([vote == 0, vote == 0, vote == 0 or upright])
        start, pitch = np.where(even, -scene.grid / 2, shifted), np.where(even, span / np.ceil(span / pitch), pitch)
        return cls(scene, settings, vote, start, pitch)

    def _lattice(self, points: np.ndarray) -> np.ndarray:
        return np.floor((points - self.start[None]) / self.pitch[None])

    def cores(self) -> np.ndarray:
        """Lattice coordinates [cores, 3] of the cores whose crops see the cloud itself, and not only its context.

        They come row by row, so that neighbours in time are neighbours on disk. Those of stray cells come
        last, where they change nothing for the others.
        """
        scene, reach = self.scene, CORE_REACH * given(self.settings.crop.radius) + self.scene.grid
        near, far = [], []
        for rows, cells in scene.cell_chunks():
            bulk, strays = np.split(cells["point"], [max(len(scene) - scene.strays - rows.start, 0)])
            near.append(assign_cells(self._lattice(bulk[scene.near_own(bulk, reach)]), 1.0)[1].copy())
            far.append(assign_cells(self._lattice(strays), 1.0)[1].copy())
        return np.vstack([np.unique(np.vstack(found), axis=0) for found in (near, far)])

    def pieces(self, core: np.ndarray) -> list[Piece]:
        """The crops that together hold every cell of one core."""
        crop = self.settings.crop
        rng = np.random.default_rng([self.settings.train.seed, self.vote, *(core % 2**32).tolist()])
        matrix = random_matrix(rng, self.settings.augment) if self.vote else np.eye(3)
        centre = self.start + (core + 0.5) * self.pitch
        rows, _ = self.scene.within(centre, given(crop.radius), crop.shape)
        if not crop.resample:
            inside = (self._lattice(self.scene.cells["point"][rows]) == core[None]).all(axis=1)
            return list(self._around(rows[inside], matrix))
        # Random shares of the column, the last filled up with repeats, are what the network was trained on.
        size = min(given(crop.max_points), given(self.settings.batch.capacities)[0])
        shares = np.resize(rng.permutation(rows), (-(-len(rows) // size), size))
        return [piece for share in shares for piece in self._whole(share, centre, matrix)]

    def _fitted(self, crop: Crop) -> tuple[Crop, list[np.ndarray]]:
        crop = crop.trimmed(given(self.settings.crop.max_points))
        return fit(crop, np.array(given(self.settings.batch.capacities)), self.settings)

    def _piece(self, crop: Crop, pyramid: list[np.ndarray], weights: np.ndarray) -> Piece:
        inputs = assemble(crop, pyramid, self.settings, labelled=False)
        return Piece(inputs, crop.rows, np.arange(len(crop)), weights, crop.matrix)

    def _whole(self, rows: np.ndarray, centre: np.ndarray, matrix: np.ndarray) -> Iterator[Piece]:
        while len(rows):
            crop, pyramid = self._fitted(cut(self.scene, rows, np.arange(len(rows)), centre, matrix))
            yield self._piece(crop, pyramid, np.ones(len(crop), np.float32))
            rows = rows[len(crop) :]

    def _around(self, core: np.ndarray, matrix: np.ndarray) -> Iterator[Piece]:
        """One crop around the cells `core`, or if they leave too little room for context, those of each half."""
        points = self.scene.cells["point"][core]
        low, high = points.min(axis=0), points.max(axis=0)
        centre = (low + high) / 2
        rows, squared = self.scene.within(centre, given(self.settings.crop.radius), self.settings.crop.shape)
        rank = squared - 2 * np.isin(rows, core)  # the core first
        crop, pyramid = self._fitted(cut(self.scene, rows, rank, centre, matrix))
        if len(crop) < len(rows) and len(core) > max(_MAX_CORE_SHARE * len(crop), 1):
            sides = (high - low)[: 3 if self.settings.crop.shape == "sphere" else 2]
            for half in np.array_split(core[np.argsort(points[:, sides.argmax()])], 2):
                yield from self._around(half, matrix)
            return
        squared = crop.rank + 2 * (crop.rank < 0)
        yield self._piece(crop, pyramid, np.square(1 - squared / (squared.max() + 1e-9)) + 1e-3)
