"""Runs the network over a covering and collects what the crops say of each cell."""

import functools
import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np

from pb_jax import ops
from pb_jax.data.batch import Batch, pack
from pb_jax.inference.covering import Covering, Piece
from pb_jax.inference.votes import CellPrediction as CellPrediction
from pb_jax.inference.votes import VoteSums
from pb_jax.models.experiment import Experiment, Variables
from pb_jax.models.streams import Outputs, boundary_probability
from pb_jax.scenes.scene import Scene
from pb_jax.system import devices
from pb_jax.system.allocator import release_abandoned_memory
from pb_jax.system.parallel import ordered_map
from pb_jax.system.resources import cores

_OPEN_PACKS = 4
_PACKERS = 4  # threads; each holds two batches on the device


Answer = dict[str, Any]  # arrays [..., C] under the names that `CellPrediction` gives them


@functools.partial(jax.jit, static_argnames=("experiment", "wanted"), compiler_options=devices.COMPILER_OPTIONS)
def predict_step(variables: Variables, batch: Batch, experiment: Experiment, wanted: tuple[str, ...] = ()) -> Answer:
    """Run the network, and return arrays [B, N, C] for level 0: class probabilities and the streams' outputs.

    `wanted` may add "features", and "coarse" for the class probabilities of Retro-FPN's coarser levels, side by side.
    """
    outputs = cast(Outputs, experiment.model.apply(variables, batch))
    answer, coarse, nearest = {"probabilities": jax.nn.softmax(outputs.semantic)}, [], None
    for finer, logits in zip(batch.levels, outputs.coarse if "coarse" in wanted else (), strict=False):
        step = finer.sources[..., 0]
        nearest = step if nearest is None else ops.per_pack(ops.gather, step, nearest)
        coarse.append(ops.per_pack(ops.gather, jax.nn.softmax(logits), nearest))
    if coarse:
        answer["coarse"] = jnp.concatenate(coarse, -1)
    if outputs.boundary is not None:
        answer["boundary"] = boundary_probability(outputs.boundary)[..., None]
    if outputs.direction is not None:
        answer["direction"] = ops.unit(outputs.direction)
    return answer | ({"features": outputs.features} if "features" in wanted else {})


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
    pieces: Iterable[Piece], variables: Variables, experiment: Experiment, wanted: tuple[str, ...]
) -> Iterator[tuple[Piece, Answer]]:
    """Each piece with `predict_step`'s row for each of its inputs. Threads pack ahead while the device works."""
    width = jax.local_device_count()
    capacities = experiment.settings.batch.capacities
    packs = _packs(pieces, np.array(capacities))

    def packed(group: list[list[Piece]]) -> tuple[list[list[Piece]], Batch]:
        group = group + [[]] * (width - len(group))
        return group, devices.split(pack([[piece.inputs for piece in one] for one in group], capacities), local=True)

    def fetched(group: list[list[Piece]], result: Answer) -> Iterator[tuple[Piece, Answer]]:
        result = jax.device_get(result)
        for number, pieces in enumerate(group):
            edges = np.cumsum([0, *(len(piece.inputs.features) for piece in pieces)])
            for piece, start, stop in zip(pieces, edges, edges[1:], strict=False):
                yield piece, {name: values[number, start:stop] for name, values in result.items()}

    groups, running = iter(lambda: list(itertools.islice(packs, width)), []), deque[tuple[list[list[Piece]], Answer]]()
    for group, batch in ordered_map(packed, groups, min(cores(), _PACKERS)):
        running.append((group, predict_step(variables, batch, experiment, wanted)))
        release_abandoned_memory()
        if len(running) > 1:
            yield from fetched(*running.popleft())
    for last in running:
        yield from fetched(*last)


def predict_scene(
    scene: Scene,
    variables: Variables,
    experiment: Experiment,
    votes: int = 1,
    share: float = 1.0,
    on_progress: Callable[[float], object] = lambda done: None,
    wanted: tuple[str, ...] = (),
) -> CellPrediction:
    """Label every cell from `votes` coverings, or for validation those that a fixed `share` of the crops sees.

    `wanted` names the optional parts of the result: "coarse", "probabilities" and "features".
    """
    plans = []
    for vote in range(votes):
        covering = Covering.plan(scene, experiment.pipeline, vote)
        found = covering.cores()
        chosen = np.linspace(0, len(found), int(np.ceil(share * len(found))), False, dtype=int)
        plans.append((covering, found[chosen]))

    def pieces() -> Iterator[Piece]:
        jobs = ((covering, core) for covering, chosen in plans for core in chosen)
        total = sum(len(chosen) for _, chosen in plans)
        for done, built in enumerate(ordered_map(lambda job: job[0].pieces(job[1]), jobs), 1):
            yield from built
            on_progress(done / total)

    sums = VoteSums(scene, experiment.settings.predict.average == "logits")
    for piece, answer in _answers(pieces(), variables, experiment, tuple(sorted({*wanted} - {"probabilities"}))):
        sums.add(piece, answer)
    return sums.result(wanted, complete=share == 1)
