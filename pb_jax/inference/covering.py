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
from pb_jax.data.scene import Scene
from pb_jax.geometry.grid import assign_cells
from pb_jax.io.cloud import spans

# The side of a core in crop radii. Round crops reach 1.25 times as far as their core's corners, and
# columns overlap by half, as in PointNet++'s sliding test.
_PITCH = {"cylinder": 0.8 * 2 / np.sqrt(2), "sphere": 0.8 * 2 / np.sqrt(3), "column": 1.0}
_MAX_CORE_SHARE = 0.6  # of a crop that had to shrink; with less context than that, the core is halved


class Piece(NamedTuple):
    """A crop that is ready for the network, and how its answers count."""

    inputs: Batch
    rows: np.ndarray  # [n] cells of the scene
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
        start = -pitch * np.random.default_rng([settings.train.seed, vote]).random(3)
        if vote == 0:  # divide the scene evenly, which leaves no slivers at its edges
            span = scene.extent + scene.grid
            start, pitch = np.full(3, -scene.grid / 2), span / np.ceil(span / pitch)
        if settings.crop.shape != "sphere":
            pitch[2] = np.inf
        return cls(scene, settings, vote, start, pitch)

    def _lattice(self, rows: np.ndarray | slice) -> np.ndarray:
        return np.floor((self.scene.cells["point"][rows] - self.start[None]) / self.pitch[None])

    def cores(self) -> np.ndarray:
        """Lattice coordinates [cores, 3] of every core that holds a cell."""
        found = [assign_cells(self._lattice(rows), 1.0)[1].copy() for rows in spans(len(self.scene))]
        return np.unique(np.vstack(found), axis=0)

    def pieces(self, core: np.ndarray) -> list[Piece]:
        """The crops that together hold every cell of one core."""
        crop = self.settings.crop
        rng = np.random.default_rng([self.settings.train.seed, self.vote, *core.tolist()])
        matrix = random_matrix(rng, self.settings.augment) if self.vote else np.eye(3)
        centre = self.start + (core + 0.5) * np.where(np.isinf(self.pitch), 0, self.pitch)
        rows, _ = self.scene.within(centre, given(crop.radius), crop.shape)
        if not crop.resample:
            return list(self._around(rows[(self._lattice(rows) == core[None]).all(axis=1)], matrix))
        # Random shares of the column, the last filled up with repeats, are what the network was trained on.
        size = min(given(crop.max_points), given(self.settings.batch.capacities)[0])
        shares = np.resize(rng.permutation(rows), (-(-len(rows) // size), size))
        return [piece for share in shares for piece in self._whole(share, centre, matrix)]

    def _fitted(self, crop: Crop) -> tuple[Crop, list[np.ndarray]]:
        crop = crop.trimmed(given(self.settings.crop.max_points))
        return fit(crop, np.array(given(self.settings.batch.capacities)), self.settings)

    def _piece(self, crop: Crop, pyramid: list[np.ndarray], weights: np.ndarray) -> Piece:
        return Piece(assemble(crop, pyramid, self.settings, labelled=False), crop.rows, weights, crop.matrix)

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
            sides = np.where(np.isinf(self.pitch), 0, high - low)
            for half in np.array_split(core[np.argsort(points[:, sides.argmax()])], 2):
                yield from self._around(half, matrix)
            return
        squared = crop.rank + 2 * (crop.rank < 0)
        yield self._piece(crop, pyramid, np.square(1 - squared / (squared.max() + 1e-9)) + 1e-3)
