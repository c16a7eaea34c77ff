"""Where training crops are centred."""

from collections.abc import Sequence

import numpy as np

from pb_jax.data.scene import Scene
from pb_jax.errors import InputError
from pb_jax.geometry.grid import assign_cells
from pb_jax.io.cloud import spans

_CENTRE_SPACING = 0.2  # between candidate centres, in crop radii


class Centres:
    """Candidate crop centres, one per class in each coarse cell, so that dense places get no more visits."""

    def __init__(self, scenes: Sequence[Scene], radius: float, balance: float) -> None:
        found = []  # rows of (scene, cell, label)
        for number, scene in enumerate(scenes):
            for rows in spans(len(scene)):
                labels = scene.cells["label"][rows]
                coarse, _ = assign_cells(np.array(scene.cells["point"][rows]), radius * _CENTRE_SPACING)
                _, first = np.unique((coarse.astype(np.int64) << 16) + labels + 1, return_index=True)
                first = first[labels[first] >= 0]
                found.append(np.column_stack([np.full(len(first), number), first + rows.start, labels[first]]))
        self._scenes = scenes
        self._scene, self._cell, labels = np.vstack(found).T
        if len(labels) == 0:
            raise InputError(f"{scenes[0].name}: no training point has the code of any class")
        self._cumulative = np.cumsum(np.bincount(labels)[labels] ** -float(balance))

    def draw(self, rng: np.random.Generator) -> tuple[Scene, np.ndarray]:
        chosen = np.searchsorted(self._cumulative, rng.random() * self._cumulative[-1])
        scene = self._scenes[self._scene[chosen]]
        return scene, scene.cells["point"][self._cell[chosen]]
