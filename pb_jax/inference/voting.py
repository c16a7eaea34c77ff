"""Runs the network over a covering and collects what the crops say of each cell."""

import functools
import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pb_jax import ops
from pb_jax.config import Settings, given
from pb_jax.data.batch import Batch, pack
from pb_jax.inference.ballot import Ballot
from pb_jax.inference.ballot import CellPrediction as CellPrediction
from pb_jax.inference.covering import Covering, Piece
from pb_jax.models.build import Variables, build_model
from pb_jax.models.streams import Outputs, PushTheBoundary, boundary_probability
from pb_jax.scenes.scene import Scene
from pb_jax.system import devices
from pb_jax.system.allocator import release_abandoned_memory
from pb_jax.system.parallel import ordered_map
from pb_jax.system.resources import cores

_OPEN_PACKS = 4
_PACKERS = 4  # threads; each holds two batches on the device


@functools.partial(jax.jit, static_argnames=("model", "levels"), compiler_options=devices.COMPILER_OPTIONS)
def predict_step(variables: Variables, batch: Batch, model: PushTheBoundary, levels: bool = False) -> Array:
    """[B, N, columns] for level 0: class probabilities, then boundary probability and direction, or zeros for those.

    With `levels`, the class probabilities of each coarser level that Retro-FPN refines follow the first.
    """
    semantic, boundary, direction, coarse = cast(Outputs, model.apply(variables, batch))
    chances, nearest = [jax.nn.softmax(semantic)], None
    for finer, logits in zip(batch.levels, coarse if levels else (), strict=False):
        step = finer.sources[..., 0]
        nearest = step if nearest is None else ops.per_pack(ops.gather, step, nearest)
        chances.append(ops.per_pack(ops.gather, jax.nn.softmax(logits), nearest))
    zeros = jnp.zeros((*semantic.shape[:2], 3), semantic.dtype)
    boundary = zeros[..., :1] if boundary is None else boundary_probability(boundary)[..., None]
    return jnp.concatenate([*chances, boundary, zeros if direction is None else ops.unit(direction)], -1)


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


def _answers(
    pieces: Iterable[Piece], variables: Variables, settings: Settings, levels: bool
) -> Iterator[tuple[Piece, np.ndarray]]:
    """Each piece with `predict_step`'s row for each of its inputs. Threads pack ahead while the device works."""
    width = jax.local_device_count()
    model, capacities = build_model(settings), given(settings.batch.capacities)
    packs = _packs(pieces, np.array(capacities))

    def packed(group: list[list[Piece]]) -> tuple[list[list[Piece]], Batch]:
        group = group + [[]] * (width - len(group))
        return group, devices.split(pack([[piece.inputs for piece in one] for one in group], capacities), local=True)

    def fetched(group: list[list[Piece]], result: Array) -> Iterator[tuple[Piece, np.ndarray]]:
        for one, rows in zip(group, np.asarray(result), strict=True):
            ends = np.cumsum([len(piece.inputs.features) for piece in one], dtype=int)
            yield from zip(one, np.split(rows, ends), strict=False)

    groups, running = iter(lambda: list(itertools.islice(packs, width)), []), deque[tuple[list[list[Piece]], Array]]()
    for group, batch in ordered_map(packed, groups, min(cores(), _PACKERS)):
        running.append((group, predict_step(variables, batch, model, levels)))
        release_abandoned_memory()
        if len(running) > 1:
            yield from fetched(*running.popleft())
    for last in running:
        yield from fetched(*last)


def predict_scene(
    scene: Scene,
    variables: Variables,
    settings: Settings,
    votes: int = 1,
    share: float = 1.0,
    on_progress: Callable[[float], object] = lambda done: None,
    levels: bool = False,
) -> CellPrediction:
    """Labels every cell from `votes` coverings, or for validation those that a fixed `share` of crops sees."""
    plans = []
    for vote in range(votes):
        covering = Covering.plan(scene, settings, vote)
        found = covering.cores()
        chosen = np.linspace(0, len(found), int(np.ceil(share * len(found))), False, dtype=int)
        plans.append((covering, found[chosen]))

    def pieces() -> Iterator[Piece]:
        jobs = ((covering, core) for covering, chosen in plans for core in chosen)
        total = sum(len(chosen) for _, chosen in plans)
        for done, built in enumerate(ordered_map(lambda job: job[0].pieces(job[1]), jobs), 1):
            yield from built
            on_progress(done / total)

    ballot = Ballot(scene, settings, settings.retro_height if levels else 1)
    for piece, answer in _answers(pieces(), variables, settings, levels):
        ballot.add(piece, answer)
    return ballot.result(complete=share == 1)
