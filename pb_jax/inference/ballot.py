"""The weighted sum of all that the crops say of each cell, and its outcome. On disk if the scene is large."""

from typing import NamedTuple

import numpy as np

from pb_jax.config import Settings, given
from pb_jax.data.augment import map_directions
from pb_jax.geometry.jit import kernel
from pb_jax.inference.covering import Piece
from pb_jax.scenes.scene import Scene
from pb_jax.system import mapped

_UNTURNED = np.eye(3)


class CellPrediction(NamedTuple):
    """For each of a scene's M cells. A stream that the model lacks gives `None`.

    The arrays of a large scene are maps of scratch files: `mapped.gather` reads them in bounded memory.
    """

    labels: np.ndarray  # [M] class index; −1 only outside a partial covering, or far into borrowed context
    confidence: np.ndarray  # [M] that class's probability
    boundary: np.ndarray | None  # [M] probability
    direction: np.ndarray | None  # [M, 3] unit vectors
    coarse: np.ndarray | None = None  # [M, levels − 1] class index on Retro-FPN's levels 1 and up, if asked for


class Ballot:
    def __init__(self, scene: Scene, settings: Settings, levels: int = 1) -> None:
        self._scene, self._model, self._classes = scene, settings.model, len(given(settings.data.classes))
        self._levels, self._logits = levels, settings.predict.average == "logits"
        self._sums = mapped.zeros((len(scene), levels * self._classes + 5), np.float32)  # an answer, and its weight
        self._bytes_added = 0

    def add(self, piece: Piece, answer: np.ndarray) -> None:
        """`answer` has `predict_step`'s row for each of the piece's inputs."""
        if self._logits:  # log-probabilities differ from logits by one number a point, which softmax ignores
            answer = np.hstack([np.log(np.maximum(answer[:, :-4], 1e-30)), answer[:, -4:]])
        if not np.array_equal(piece.matrix, _UNTURNED):
            answer = np.hstack([answer[:, :-3], map_directions(answer[:, -3:], np.linalg.inv(piece.matrix))])
        _add(self._sums, piece.rows, answer, piece.input_rows, piece.weights)
        self._bytes_added += len(piece.rows) * self._sums.strides[0]
        if self._bytes_added > mapped.WINDOW_BYTES:
            mapped.release(self._sums)
            self._bytes_added = 0

    def result(self, *, complete: bool) -> CellPrediction:
        """If `complete`, every cell of the cloud itself must have had a vote."""
        scene, classes, count = self._scene, self._classes, len(self._scene)
        result = CellPrediction(
            mapped.zeros((count,), np.int16),
            mapped.zeros((count,), np.float32),
            mapped.zeros((count,), np.float32) if self._model.boundary else None,
            mapped.zeros((count, 3), np.float32) if self._model.direction else None,
            mapped.zeros((count, self._levels - 1), np.int16) if self._levels > 1 else None,
        )
        for rows, cells in scene.cell_chunks():
            weight = self._sums[rows, -1:]
            means = self._sums[rows, :-1] / np.maximum(weight, 1e-20)
            seen, scores = (weight[:, 0] > 0) & np.isfinite(means[:, 0]), means[:, :-4].reshape(len(cells), -1, classes)
            chances = scores[:, 0]
            if self._logits:
                chances = np.exp(chances - np.logaddexp.reduce(chances, axis=1, keepdims=True))
            if complete and len(unseen := np.flatnonzero(~seen)):
                own = scene.near_own(cells["point"][unseen], scene.grid) | (rows.start + unseen >= count - scene.strays)
                if own.any():
                    raise FloatingPointError(f"{scene.name}: the model gave some cells no finite prediction")
            result.labels[rows] = np.where(seen, chances.argmax(axis=1), -1)
            result.confidence[rows] = np.minimum(chances.max(axis=1), 1)
            if result.boundary is not None:
                result.boundary[rows] = np.minimum(means[:, -4], 1)
            if result.direction is not None:
                result.direction[rows] = map_directions(means[:, -3:], _UNTURNED)
            if result.coarse is not None:
                result.coarse[rows] = scores[:, 1:].argmax(axis=2)
            for array in (self._sums, *result):
                if array is not None:
                    mapped.release(array)
        return result


@kernel
def _add(sums: np.ndarray, rows: np.ndarray, answer: np.ndarray, input_rows: np.ndarray, weights: np.ndarray) -> None:
    for i in range(len(rows)):
        for column in range(answer.shape[1]):
            sums[rows[i], column] += weights[i] * answer[input_rows[i], column]
        sums[rows[i], -1] += weights[i]
