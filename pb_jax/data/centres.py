"""Where training crops are centred."""

import weakref
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pb_jax.config.classes import MAX_CLASSES
from pb_jax.config.settings import CropSettings
from pb_jax.errors import InputError
from pb_jax.geometry.grid import assign_cells
from pb_jax.scenes.scene import Scene
from pb_jax.system import mapped

_CENTRE_SPACING = 0.2  # between candidate centres, in crop radii
_PIECE_CELLS = 2**15
_SAMPLED_PIECES = 512
_HEADROOM = 3  # a piece outside the sample can weigh up to this many times the average, cell for cell


class _Candidates(NamedTuple):
    cells: np.ndarray  # [n] rows of the scene
    labels: np.ndarray  # [n]


class _Pieces:
    """The scenes' cells in short stretches, and the candidates in a fixed random sample of those."""

    def __init__(self, scenes: Sequence[Scene], radius: float) -> None:
        self.folders, self.radius = [scene.folder for scene in scenes], radius
        edges = [np.linspace(0, len(scene), -(-len(scene) // _PIECE_CELLS) + 1, dtype=np.int64) for scene in scenes]
        self.scene = np.repeat(np.arange(len(scenes)), [len(own) - 1 for own in edges])  # [pieces]
        self.start = np.concatenate([own[:-1] for own in edges])
        self.size = np.concatenate([np.diff(own) for own in edges])
        self.unlabelled = np.zeros(len(self.scene), bool)  # as far as is known
        self.sampled: dict[int, _Candidates] = {}
        for piece in np.random.default_rng(0).permutation(len(self.scene)).tolist():
            found = self.candidates(scenes, piece)
            if len(found.cells):
                self.sampled[piece] = found
            else:
                self.unlabelled[piece] = True
            if len(self.sampled) == _SAMPLED_PIECES:
                break
        if not self.sampled:
            raise InputError(f"{scenes[0].name}: no training point has the code of any class")

    def candidates(self, scenes: Sequence[Scene], piece: int) -> _Candidates:
        if piece in self.sampled:
            return self.sampled[piece]
        start = self.start[piece]
        cells = scenes[self.scene[piece]].cells[start : start + self.size[piece]]
        points, labels = np.array(cells["point"]), np.array(cells["label"])
        mapped.release(cells)
        coarse, _ = assign_cells(points, self.radius * _CENTRE_SPACING)
        _, first = np.unique((coarse.astype(np.int64) << 16) + labels + 1, return_index=True)
        first = first[labels[first] >= 0]
        return _Candidates((first + start).astype(np.int32), labels[first])


# Calibration, stored batches and training each ask for the same centres. The entry goes when its first scene does.
_LAST = weakref.WeakKeyDictionary[Scene, _Pieces]()


def _pieces_of(scenes: Sequence[Scene], radius: float) -> _Pieces:
    known = _LAST.get(scenes[0])
    if known is None or (known.radius, known.folders) != (radius, [scene.folder for scene in scenes]):
        known = _LAST[scenes[0]] = _Pieces(scenes, radius)
    return known


class Centres:
    """Candidate crop centres, one per class in each coarse cell, so that dense places get no more visits.

    A candidate weighs its class's count to the power −balance. Only a sample of the data is read in advance. Any other
    piece is given more than its likely weight, and is read when drawn; a draw that falls on the surplus is repeated.
    """

    def __init__(self, scenes: Sequence[Scene], crop: CropSettings) -> None:
        self._scenes = scenes
        self._pieces = pieces = _pieces_of(scenes, crop.radius)
        counts = np.array([np.bincount(one.labels, minlength=MAX_CLASSES) for one in pieces.sampled.values()])
        self._class_weights = np.maximum(counts.sum(axis=0), 1) ** -float(crop.balance)
        sampled, weights = list(pieces.sampled), (counts * self._class_weights[None]).sum(axis=1)
        self._shares = pieces.size * (_HEADROOM * weights.sum() / pieces.size[sampled].sum())  # [pieces]
        self._shares[sampled], self._shares[pieces.unlabelled] = weights, 0
        totals = np.bincount(pieces.scene, self._shares)
        self._gains = np.where(totals > 0, totals, 1)[pieces.scene] ** -float(crop.cloud_balance)  # [pieces]
        self._edges = np.r_[0, np.cumsum(self._shares * self._gains)]

    def draw(self, rng: np.random.Generator) -> tuple[Scene, np.ndarray]:
        """Choose a scene, and a point [3] of it, at random."""
        while True:
            at = rng.random() * self._edges[-1]
            piece = int(np.searchsorted(self._edges[:-1], at, side="right")) - 1
            cells, labels = self._pieces.candidates(self._scenes, piece)
            if len(cells) and (share := self._shares[piece]):
                cumulative = np.cumsum(self._class_weights[labels])
                within = (at - self._edges[piece]) / self._gains[piece]
                # A piece that outweighs its share is squeezed into it, so that all its candidates stay in reach.
                chosen = np.searchsorted(cumulative, within * max(1, cumulative[-1] / share))
                if chosen < len(cells):
                    scene = self._scenes[self._pieces.scene[piece]]
                    return scene, np.array(scene.cells["point"][cells[chosen]])
