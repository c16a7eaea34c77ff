"""Runs the network over a covering and collects what the crops say of each cell."""

import functools
import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import cast

import jax
import numpy as np

from pb_jax.data.batch import Batch, pack
from pb_jax.inference.answers import Answer, answer_of
from pb_jax.inference.covering import Covering, Piece
from pb_jax.inference.raw_points import blocks_of_scene, predict_points
from pb_jax.inference.votes import CellPrediction as CellPrediction
from pb_jax.inference.votes import VoteSums
from pb_jax.models.experiment import Experiment, Variables
from pb_jax.models.outputs import Outputs
from pb_jax.scenes.scene import Scene
from pb_jax.system import devices
from pb_jax.system.allocator import release_abandoned_memory
from pb_jax.system.parallel import ordered_map
from pb_jax.system.resources import cores

_OPEN_PACKS = 4
_PACKERS = 4  # threads; each holds two batches on the device


@functools.partial(jax.jit, static_argnames=("experiment", "wanted"), compiler_options=devices.COMPILER_OPTIONS)
def predict_step(variables: Variables, batch: Batch, experiment: Experiment, wanted: tuple[str, ...] = ()) -> Answer:
    """Run the network, and return the class probabilities, the streams' outputs and what else is `wanted`."""
    return answer_of(cast(Outputs, experiment.model.apply(variables, batch)), batch.levels, ("streams", *wanted))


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

    `wanted` names the optional parts of the result: "streams", "coarse", "probabilities" and "features".
    """
    if experiment.settings.model.raw_points:  # its scenes have a cell for each raw point
        return predict_points(blocks_of_scene(scene), variables, experiment, votes, share, on_progress, wanted)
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
    for piece, answer in _answers(
        pieces(), variables, experiment, tuple(sorted({*wanted} - {"probabilities", "streams"}))
    ):
        sums.add(piece, answer)
    return sums.result(wanted, complete=share == 1)
