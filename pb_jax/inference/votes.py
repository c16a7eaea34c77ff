"""The weighted mean of all that the crops say of each cell. It is kept on disk if the scene is large."""

import itertools
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from pb_jax.data.augment import map_directions
from pb_jax.geometry.jit import kernel
from pb_jax.inference.covering import Piece
from pb_jax.scenes.scene import Scene
from pb_jax.system import mapped

_UNTURNED = np.eye(3)


class CellPrediction(NamedTuple):
    """The model's answer for each of M cells, or raw points. What it lacks, or was not asked for, is `None`.

    The arrays of a large scene are maps of scratch files: `mapped.gather` reads them in bounded memory.
    """

    labels: np.ndarray  # [M] class index; −1 only outside a partial covering, or far into another cloud
    confidence: np.ndarray  # [M] that class's probability
    boundary: np.ndarray | None = None  # [M] probability
    direction: np.ndarray | None = None  # [M, 3] unit vectors
    coarse: np.ndarray | None = None  # [M, levels − 1] class index on Retro-FPN's levels 1 and up
    probabilities: np.ndarray | None = None  # [M, classes]
    features: np.ndarray | None = None  # [M, C]


def as_logits(answer: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return a copy with the logarithms of all class probabilities, which `softmax` takes as it would logits."""
    scores = answer.keys() & {"probabilities", "coarse"}
    return answer | {name: np.log(np.maximum(answer[name], 1e-30)) for name in scores}


def softmax(logits: np.ndarray) -> np.ndarray:
    """Return the probabilities [n, classes] that `logits` [n, classes] stand for."""
    return np.exp(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True))


class VoteSums:
    """Adds up the network's answers for the cells of one scene."""

    def __init__(self, scene: Scene, logits: bool) -> None:
        """With `logits`, class probabilities are averaged as their logarithms."""
        self._scene, self._logits, self._bytes_added = scene, logits, 0
        self._columns: dict[str, slice] = {}

    def add(self, piece: Piece, answer: dict[str, np.ndarray]) -> None:
        """Count `answer`, which holds `predict_step`'s rows [n, C] for the piece's inputs."""
        if not self._columns:
            edges = np.cumsum([0, *(values.shape[1] for values in answer.values())]).tolist()
            self._columns = dict(zip(answer, itertools.starmap(slice, itertools.pairwise(edges)), strict=True))
            self._sums = mapped.zeros((len(self._scene), edges[-1] + 1), np.float32)  # the last column is the weight
        answer = as_logits(answer) if self._logits else answer
        if "direction" in answer and not np.array_equal(piece.matrix, _UNTURNED):
            answer = answer | {"direction": map_directions(answer["direction"], np.linalg.inv(piece.matrix))}
        _add(self._sums, piece.rows, np.hstack(list(answer.values())), piece.input_rows, piece.weights)
        self._bytes_added += len(piece.rows) * self._sums.strides[0]
        if self._bytes_added > mapped.WINDOW_BYTES:
            mapped.release(self._sums)
            self._bytes_added = 0

    def result(self, wanted: Collection[str] = (), *, complete: bool) -> CellPrediction:
        """Divide the sums by their weights. If `complete`, every cell of the cloud itself must have had a vote."""
        scene, result = self._scene, dict[str, np.ndarray]()
        for rows, cells in scene.cell_chunks():
            own = self._means(self._sums[rows])
            if "probabilities" not in wanted:
                del own["probabilities"]
            if complete and len(unseen := np.flatnonzero(own["labels"] < 0)):
                strays = rows.start + unseen >= len(scene) - scene.strays
                if (scene.near_own(cells["point"][unseen], scene.grid) | strays).any():
                    raise FloatingPointError(f"{scene.name}: the model gave some cells no finite prediction")
            for name, values in own.items():
                if name not in result:
                    result[name] = mapped.zeros((len(scene), *values.shape[1:]), values.dtype)
                result[name][rows] = values
                mapped.release(result[name])
            mapped.release(self._sums)
        return CellPrediction(**result)

    def _means(self, sums: np.ndarray) -> dict[str, np.ndarray]:
        weight = sums[:, -1:]
        means = {name: sums[:, columns] / np.maximum(weight, 1e-20) for name, columns in self._columns.items()}
        chances = means["probabilities"]
        if self._logits:
            chances = means["probabilities"] = softmax(chances)
        seen = (weight[:, 0] > 0) & np.isfinite(chances[:, 0])
        means["labels"] = np.where(seen, chances.argmax(axis=1), -1).astype(np.int16)
        means["confidence"] = np.minimum(chances.max(axis=1), 1)
        if "boundary" in means:
            means["boundary"] = np.minimum(means["boundary"][:, 0], 1)
        if "direction" in means:
            means["direction"] = map_directions(means["direction"], _UNTURNED)
        if "coarse" in means:
            means["coarse"] = means["coarse"].reshape(len(sums), -1, chances.shape[1]).argmax(axis=2).astype(np.int16)
        return means


@kernel
def _add(sums: np.ndarray, rows: np.ndarray, answer: np.ndarray, input_rows: np.ndarray, weights: np.ndarray) -> None:
    for i in range(len(rows)):
        for column in range(answer.shape[1]):
            sums[rows[i], column] += weights[i] * answer[input_rows[i], column]
        sums[rows[i], -1] += weights[i]
