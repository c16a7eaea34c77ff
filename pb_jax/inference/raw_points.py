"""Labels raw points a large tile at a time: one pass over the cells, and a second where a cell's class is unsure."""

import functools
import itertools
import threading
from collections import Counter
from collections.abc import Callable, Collection
from typing import Any, cast

import jax
import numpy as np

from pb_jax.data.augment import map_directions, random_matrix, view_matrix
from pb_jax.data.batch import Batch, RawPoints, pack
from pb_jax.data.features import CropView, Surroundings
from pb_jax.data.pyramid import connected_levels
from pb_jax.geometry.grid import assign_cells, cell_means
from pb_jax.inference.answers import Answer, answer_of
from pb_jax.inference.tile_plan import Tile, plan_tiles
from pb_jax.inference.votes import CellPrediction, as_logits, softmax
from pb_jax.models.experiment import Experiment, Variables
from pb_jax.models.raw_head import Cells
from pb_jax.models.streams import OnRawPoints
from pb_jax.scenes.blocks import SURROUND_CELLS, BlockCloud, records_of
from pb_jax.scenes.prepare import Tally, record_dtype
from pb_jax.scenes.scene import BLOCK_CELLS, Scene
from pb_jax.system import devices, mapped
from pb_jax.system.allocator import release_abandoned_memory
from pb_jax.system.parallel import ordered_map

_ORIGIN_CELLS = 128  # a tile's origin is a multiple of this, so that its coarse cells are those of every other tile
_TURNED_SLACK = 1.4  # a turned or scaled tile has other cells than were counted
_SECOND_PASS_ROWS = 16_384
_UNTURNED = np.eye(3)

# Is shown each tile's cells: their places [m, 3] from the cloud's origin, their labels [m], and which [m] are context.
OnCells = Callable[[np.ndarray, np.ndarray, np.ndarray], object]

_jit = functools.partial(jax.jit, static_argnames=("experiment", "wanted"), compiler_options=devices.COMPILER_OPTIONS)


@_jit
def first_pass(
    variables: Variables, batch: Batch, experiment: Experiment, wanted: tuple[str, ...]
) -> tuple[Answer, Cells]:
    """Label the cells of a batch, and return with that what `second_pass` needs of them."""
    outputs, cells = cast(Any, experiment.model.apply(variables, batch, method=OnRawPoints.first_pass))
    return _with_labels(answer_of(outputs, batch.levels, wanted)), cells


@_jit
def second_pass(
    variables: Variables, cells: Cells, raw: RawPoints, experiment: Experiment, wanted: tuple[str, ...]
) -> Answer:
    """Label raw points from the cells around them."""
    outputs = cast(Any, experiment.model.apply(variables, cells, raw, method=OnRawPoints.second_pass))
    return _with_labels(answer_of(outputs, (), wanted))


def _with_labels(answer: Answer) -> Answer:
    return answer | {
        "labels": answer["probabilities"].argmax(-1).astype(np.int16),
        "confidence": answer["probabilities"].max(-1),
    }


class _TileLabeller:
    """Labels the tiles of one cloud. Threads call it side by side, and take the local devices in turn."""

    def __init__(
        self,
        cloud: BlockCloud,
        variables: Variables,
        experiment: Experiment,
        capacities: tuple[int, ...],
        wanted: Collection[str],
        on_cells: OnCells | None,
    ) -> None:
        self._on_cells = on_cells
        self._cloud, self._experiment, self._capacities, self._wanted = cloud, experiment, capacities, wanted
        self._variables = itertools.cycle(
            [jax.device_put(jax.device_get(variables), one) for one in jax.local_devices()]
        )
        self._compiling, self._compiled = threading.Lock(), set[Callable]()

    def __call__(self, tile: Tile, votes: int) -> tuple[np.ndarray, Answer]:
        """Return the rows [n] of the tile's own points, and the mean of `votes` answers for them."""
        cloud, settings = self._cloud, self._experiment.settings
        corners, reach = cloud.blocks[tile.blocks], SURROUND_CELLS // BLOCK_CELLS
        origin = np.r_[corners.mean(axis=0) * BLOCK_CELLS // _ORIGIN_CELLS, 0] * (_ORIGIN_CELLS * cloud.grid)
        points, fields, rows = cloud.gather(tile.blocks, origin)
        around = np.setdiff1d(cloud.within(corners.min(axis=0) - reach, corners.max(axis=0) + reach), tile.blocks)
        everything = np.concatenate([points, cloud.lowest_points(around, origin)])
        own = np.flatnonzero(np.repeat(tile.own, cloud.sizes[tile.blocks]) & (rows >= 0))

        wanted = {*self._wanted, *["probabilities"] * (votes > 1)}
        answer = self._answer(everything, fields, own, origin, _UNTURNED, wanted, np.flatnonzero(rows < 0))
        if votes == 1:
            return rows[own], answer
        logits = settings.predict.average == "logits"
        answer = as_logits(answer) if logits else answer
        for vote in range(1, votes):
            rng, views = np.random.default_rng([settings.train.seed, vote]), settings.predict.views
            matrix = view_matrix(*views[vote % len(views)]) if views else random_matrix(rng, settings.augment)
            other = self._answer(everything @ matrix.T.astype(np.float32), fields, own, origin, matrix, wanted)
            other = as_logits(other) if logits else other
            if "direction" in other:
                other["direction"] = map_directions(other["direction"], np.linalg.inv(matrix))
            answer = {name: values + (other[name] - values) / (vote + 1) for name, values in answer.items()}
        if logits:
            answer["probabilities"] = softmax(answer["probabilities"])
        if "direction" in answer:
            answer["direction"] = map_directions(answer["direction"], _UNTURNED)
        return rows[own], _with_labels(answer)

    def _answer(
        self,
        everything: np.ndarray,
        fields: np.ndarray,
        own: np.ndarray,
        origin: np.ndarray,
        matrix: np.ndarray,
        wanted: Collection[str],
        context: np.ndarray | None = None,
    ) -> Answer:
        """One vote. `everything` holds the tile's points [n, 3], and then the lowest points around it.

        `context` numbers the points that are another file's. It is given for the vote that `on_cells` is shown.
        """
        cloud, pipeline, variables = self._cloud, self._experiment.pipeline, next(self._variables)
        points, surroundings = everything[: len(fields)], Surroundings(everything, cloud.grid)

        def features(points: np.ndarray, fields: np.ndarray) -> np.ndarray:
            places = points if matrix is _UNTURNED else points @ np.linalg.inv(matrix).T
            records = records_of(places + origin[None], fields)
            return pipeline.features.compute(
                CropView(cloud, records, points, {}, matrix, pipeline.settings, None, surroundings)
            )

        cell, coordinates = assign_cells(points, cloud.grid)
        centres, means = (cell_means(values, cell, len(coordinates)).astype(np.float32) for values in (points, fields))
        crop = Batch(connected_levels(pipeline.recipe.sample(centres), pipeline), features(centres, means))
        capacities = np.array(self._capacities)
        while (crop.sizes > capacities).any():  # the plan's counts can fall short in very tall scenes
            capacities = np.where(crop.sizes > capacities, 2 * capacities, capacities)
        coarse = ("coarse",) * ("coarse" in wanted)
        on_cells, cells = self._run(first_pass, variables, pack([[crop]], capacities.tolist()), wanted=coarse)
        on_cells = {name: np.asarray(values)[0] for name, values in on_cells.items()}
        if self._on_cells and context is not None:
            in_context = np.bincount(cell[context], minlength=len(centres)) > 0
            self._on_cells(centres + origin[None], on_cells["labels"][: len(centres)], in_context)
        cell = cell[own]
        answer = {
            name: on_cells[name].take(cell, axis=0) for name in on_cells.keys() & {"labels", "confidence", *wanted}
        }

        unsure = answer["confidence"] < pipeline.settings.predict.refine_below
        details = tuple(sorted({"streams", "features"}.intersection(wanted)))
        chosen = np.arange(len(own)) if details else np.flatnonzero(unsure)
        size = min(_SECOND_PASS_ROWS, self._capacities[0])
        for part in np.split(chosen, range(size, len(chosen), size)) if len(chosen) else ():
            rows = own[np.resize(part, size)]  # padded with repeats
            table = crop.levels[0].nearest.take(cell[np.resize(part, size)], axis=0)
            table[table >= len(centres)] = capacities[0]
            places = points.take(rows, axis=0)
            raw = (
                places,
                np.ones(size, bool),
                np.zeros(size, np.int32),
                table,
                features(places, fields.take(rows, axis=0)),
            )
            refined = self._run(
                second_pass, variables, cells, RawPoints(*(array[None] for array in raw)), wanted=details
            )
            for name, values in refined.items():
                values = np.asarray(values)[0, : len(part)]
                if name in ("boundary", "direction", "features"):
                    answer.setdefault(name, np.empty((len(own), *values.shape[1:]), values.dtype))[part] = values
                elif name in answer:
                    answer[name][part[unsure[part]]] = values[unsure[part]]
        release_abandoned_memory()
        return answer

    def _run(self, step: Callable, *arguments: Any, wanted: tuple[str, ...]) -> Any:
        """Call `step`. Only one thread does so the first time, since each would compile it."""
        if step not in self._compiled:
            with self._compiling:
                result = step(*arguments, self._experiment, wanted)
                self._compiled.add(step)
                return result
        return step(*arguments, self._experiment, wanted)


def predict_points(
    cloud: BlockCloud,
    variables: Variables,
    experiment: Experiment,
    votes: int = 1,
    share: float = 1.0,
    on_progress: Callable[[float], object] = lambda done: None,
    wanted: Collection[str] = (),
    on_cells: OnCells | None = None,
) -> CellPrediction:
    """Label each point of `cloud`, by its row, or for validation the points in a fixed `share` of its tiles.

    `wanted` names the optional parts of the result: "streams", "coarse", "probabilities" and "features".
    """
    tiles, capacities = plan_tiles(cloud, experiment.settings, _TURNED_SLACK if votes > 1 else 1.0)
    tiles = [tiles[i] for i in np.linspace(0, len(tiles), int(np.ceil(share * len(tiles))), False, dtype=int)]
    label, zeros = (
        _TileLabeller(cloud, variables, experiment, capacities, wanted, on_cells),
        np.zeros if cloud.in_memory else mapped.zeros,
    )
    result: dict[str, Any] = {"labels": zeros((cloud.points,), np.int16)}
    if share < 1:
        result["labels"][:] = -1
    for done, (rows, answer) in enumerate(ordered_map(lambda tile: label(tile, votes), tiles), 1):
        if not np.isfinite(answer["confidence"]).all():
            raise FloatingPointError(f"{cloud.name}: the model gave some points no finite prediction")
        if "coarse" in answer:
            scores = answer["coarse"].reshape(len(rows), -1, len(experiment.settings.data.classes))
            answer["coarse"] = scores.argmax(axis=2).astype(np.int16)
        for name in answer.keys() - ({"probabilities"} - {*wanted}):
            values = answer[name][:, 0] if name == "boundary" else answer[name]
            if name not in result:
                result[name] = zeros((cloud.points, *values.shape[1:]), values.dtype)
            mapped.scatter(result[name], rows, values)
        on_progress(done / len(tiles))
    return CellPrediction(**result)


def blocks_of_scene(scene: Scene) -> BlockCloud:
    """Sort the raw points of a scene into blocks, in their file's order. Their rows are those of the scene's cells."""

    def records(raw: np.ndarray) -> np.ndarray:
        cells, found = (
            mapped.gather(scene.cells, raw["cell"]),
            np.zeros(len(raw), record_dtype(len(scene.field_ranges))),
        )
        found["xyz"], found["fields"], found["row"] = cells["point"] + scene.origin[None], cells["fields"], raw["cell"]
        return found

    chunks = map(records, scene.raw_chunks())
    return BlockCloud(scene.name, chunks, tuple(scene.field_ranges), scene.grid, Tally(gaps=Counter(scene.gaps)))
