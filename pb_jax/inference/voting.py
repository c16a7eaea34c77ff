"""Runs the network over a covering and averages what the crops say of each cell."""

import functools
import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pb_jax import devices, ops
from pb_jax.config import Settings, given
from pb_jax.data.augment import map_directions
from pb_jax.data.batch import Batch, pack
from pb_jax.data.scene import Scene
from pb_jax.inference.covering import Covering, Piece
from pb_jax.models.build import Variables, build_model
from pb_jax.models.streams import Outputs, PushTheBoundary, boundary_probability
from pb_jax.runtime import ordered_map, release_abandoned_memory

_OPEN_PACKS = 4


class CellPrediction(NamedTuple):
    """For each of a scene's M cells. A stream that the model lacks gives `None`."""

    labels: np.ndarray  # [M] class index; −1 only outside a partial covering
    confidence: np.ndarray  # [M] that class's probability
    boundary: np.ndarray | None  # [M] probability
    direction: np.ndarray | None  # [M, 3] unit vectors


@functools.partial(jax.jit, static_argnames="model")
def predict_step(variables: Variables, batch: Batch, model: PushTheBoundary) -> Array:
    """[B, N, classes + 4]: class probabilities, boundary probability and direction, or zeros for those."""
    semantic, boundary, direction = cast(Outputs, model.apply(variables, batch))
    zeros = jnp.zeros((*semantic.shape[:2], 3), semantic.dtype)
    boundary = zeros[..., :1] if boundary is None else boundary_probability(boundary)[..., None]
    return jnp.concatenate(
        [jax.nn.softmax(semantic), boundary, zeros if direction is None else ops.unit(direction)], -1
    )


def _packs(pieces: Iterable[Piece], capacities: np.ndarray) -> Iterator[list[Piece]]:
    """First fit among a few open packs; when none has room, the fullest is closed."""
    packs: list[list[Piece]] = []
    rooms: list[np.ndarray] = []
    for piece in pieces:
        sizes = piece.inputs.sizes
        at = next((i for i, room in enumerate(rooms) if (sizes <= room).all()), -1)
        if at < 0:
            if len(packs) == _OPEN_PACKS:
                fullest = int(np.argmin([room[0] for room in rooms]))
                del rooms[fullest]
                yield packs.pop(fullest)
            packs.append([])
            rooms.append(capacities)
        packs[at].append(piece)
        rooms[at] = rooms[at] - sizes
    yield from packs


def _answers(pieces: Iterable[Piece], variables: Variables, settings: Settings) -> Iterator[tuple[Piece, np.ndarray]]:
    """Each piece with its rows of `predict_step`. The device works on one batch while the next is packed."""
    width = jax.local_device_count()
    model, capacities = build_model(settings), given(settings.batch.capacities)
    packs, running = _packs(pieces, np.array(capacities)), deque[tuple[list[list[Piece]], Array]]()
    while (group := list(itertools.islice(packs, width))) or running:
        if group:
            group += [[]] * (width - len(group))
            batch = pack([[piece.inputs for piece in one] for one in group], capacities)
            running.append((group, predict_step(variables, devices.split(batch, local=True), model)))
            release_abandoned_memory()
        if len(running) > 1 or not group:
            finished, result = running.popleft()
            for one, rows in zip(finished, np.asarray(result), strict=True):
                yield from zip(one, np.split(rows, np.cumsum([len(piece.rows) for piece in one])), strict=False)


def predict_scene(
    scene: Scene,
    variables: Variables,
    settings: Settings,
    votes: int = 1,
    share: float = 1.0,
    on_progress: Callable[[float], None] = lambda done: None,
) -> CellPrediction:
    """Labels every cell from `votes` coverings, or for validation those that a fixed `share` of crops sees."""
    jobs = []
    for vote in range(votes):
        covering = Covering.plan(scene, settings, vote)
        cores = covering.cores()
        jobs += [
            (covering, cores[i]) for i in np.linspace(0, len(cores), int(np.ceil(share * len(cores))), False, dtype=int)
        ]

    def pieces() -> Iterator[Piece]:
        for done, built in enumerate(ordered_map(lambda job: job[0].pieces(job[1]), jobs), 1):
            yield from built
            on_progress(done / len(jobs))

    classes = len(given(settings.data.classes))
    sums = np.zeros((len(scene), classes + 4), np.float32)
    for piece, answer in _answers(pieces(), variables, settings):
        weighted = answer * piece.weights[:, None]
        weighted[:, -3:] = map_directions(answer[:, -3:], np.linalg.inv(piece.matrix)) * piece.weights[:, None]
        sums[piece.rows] += weighted

    weight = sums[:, :classes].sum(axis=1)  # probabilities sum to one, which leaves the sum of the weights
    if share == 1 and not (weight > 0).all():
        raise FloatingPointError(f"{scene.name}: {(~(weight > 0)).sum()} cells got no finite prediction")
    seen, weight = weight > 0, np.maximum(weight, 1e-20)
    return CellPrediction(
        np.where(seen, sums[:, :classes].argmax(axis=1), -1).astype(np.int16),
        sums[:, :classes].max(axis=1) / weight,
        np.minimum(sums[:, classes] / weight, 1) if settings.model.boundary else None,
        map_directions(sums[:, -3:], np.eye(3)) if settings.model.direction else None,
    )
