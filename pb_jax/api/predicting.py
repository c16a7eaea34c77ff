"""`predict`: labels for every raw point, in the input's order."""

import functools
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pb_jax.api import inputs
from pb_jax.api.folder_job import FolderJob
from pb_jax.api.inputs import Columns, Inputs, Item, PathLike
from pb_jax.api.targets import targets_of
from pb_jax.console import progress_bar, say
from pb_jax.data import likeness, mapped
from pb_jax.data.prepare import Context, Preparation, write_scene
from pb_jax.data.scene import Scene
from pb_jax.devices import memory_advice
from pb_jax.errors import InputError
from pb_jax.inference.voting import CellPrediction, predict_scene
from pb_jax.io import LABEL, Source, write_labelled
from pb_jax.runs import Run, RunFolder
from pb_jax.runtime import cores, setup_jax


class Prediction(NamedTuple):
    """For each of a cloud's N points, in its order. A stream that the model lacks gives `None`."""

    labels: np.ndarray  # [N] class codes
    confidence: np.ndarray  # [N] the probability of that class
    boundary: np.ndarray | None  # [N] the probability of lying on a boundary
    direction: np.ndarray | None  # [N, 3] unit vectors from the nearest boundary into the object


def load(run: Run | PathLike) -> Run:
    """The newest checkpoint of a run folder."""
    setup_jax()
    return run if isinstance(run, Run) else RunFolder(os.fspath(run)).load()


def predicted_cells(
    run: Run, scene: Scene, votes: int, on_progress: Callable[[float], object] | None = None
) -> CellPrediction:
    """Warns first if the scene is unlike the training data. Shows a bar of its own unless `on_progress` is given."""
    _check_votes(votes)
    if on_progress is None:
        with progress_bar("Predicting") as show:
            return predicted_cells(run, scene, votes, lambda done: show(done, scene.name))
    if run.profile and (found := likeness.differences(run.profile, scene)):
        say(f"warning: {scene.name} is unlike the training data, so its labels may be poor: {'; '.join(found)}")
    with memory_advice("a run's batch.capacities are fixed, so predict on the CPU with JAX_PLATFORMS=cpu"):
        return predict_scene(scene, run.variables, run.settings, votes, on_progress=on_progress)


def _check_votes(votes: int) -> None:
    if votes < 1:
        raise InputError(f"votes must be at least 1, not {votes}")


@contextmanager
def _prepared(run: Run, source: Source, context: Context | None = None) -> Iterator[Scene]:
    """Not cached: a survey is labelled once, and its scenes would fill the disk."""
    with inputs.scratch_folder() as scratch:
        write_scene(source, Preparation.of(run.settings.data, labelled=False), scratch / "scene", cores(), context)
        yield inputs.usable([Scene(scratch / "scene", source.name)], run.settings)[0]


def _at_points(run: Run, scene: Scene, cells: CellPrediction, rows: slice) -> Prediction:
    cell = scene.raw(rows)["cell"]
    labels, confidence, boundary, direction = cells
    return Prediction(
        run.classes.written_codes[mapped.gather(labels, cell)],
        mapped.gather(confidence, cell),
        None if boundary is None else mapped.gather(boundary, cell),
        None if direction is None else mapped.gather(direction, cell),
    )


def _fields(run: Run, scene: Scene, cells: CellPrediction, extras: bool, rows: slice) -> dict[str, np.ndarray]:
    if not extras:
        return {LABEL: run.classes.written_codes[mapped.gather(cells.labels, scene.raw(rows)["cell"])]}
    labels, confidence, boundary, direction = _at_points(run, scene, cells, rows)
    fields = {LABEL: labels, "confidence": confidence} | ({} if boundary is None else {"boundary": boundary})
    return fields | ({} if direction is None else {f"direction_{a}": direction[:, i] for i, a in enumerate("xyz")})


def predict(run: Run | PathLike, cloud: Item, *, votes: int = 1, columns: Columns = None) -> Prediction:
    """Labels one cloud: a file, a `PointCloud`, or coordinates [N, 3]. More `votes` add augmented passes."""
    run, sources = load(run), Inputs.of(cloud, columns).sources
    if len(sources) != 1:
        raise InputError(f"{cloud}: predict takes one cloud; use predict_files for more")
    with _prepared(run, sources[0]) as scene:
        return _at_points(run, scene, predicted_cells(run, scene, votes), slice(None))


def predict_files(
    run: Run | PathLike,
    data: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    votes: int = 1,
    extras: bool = False,
    field: str | None = None,
    keep_codes: Sequence[int] = (),
    columns: Columns = None,
    context: bool = True,
) -> list[Path]:
    """Writes a labelled copy of each file in `data`: to the file `out`, or under its name in the folder `out`.

    `extras` adds the confidence, boundary probability and direction as fields. With `field`, the class goes into
    a new field of that name. Points whose code is in `keep_codes` keep it. With `context`, adjoining files see
    each other's margins. Finished files are skipped; bad ones are reported, and named in an error at the end.
    """
    _check_votes(votes)
    run = load(run)
    targets = targets_of([Path(data)] if isinstance(data, str | os.PathLike) else list(map(Path, data)), Path(out))
    codes, kept = run.classes.written_codes.tolist(), sorted(set(map(int, keep_codes)))
    writing: dict[str, Any] = {"field": field, "keep_codes": kept, "columns": inputs.column_names(columns)}

    def label(source: Source, lent: Context | None, target: Path, on_progress: Callable[[float], object]) -> int:
        with _prepared(run, source, lent) as scene:
            fields_of = functools.partial(_fields, run, scene, predicted_cells(run, scene, votes, on_progress), extras)
            write_labelled(source.files[0], target, fields_of, codes, **writing)
        return scene.points

    FolderJob(run, targets, writing, context=context).run(label, {"votes": votes, "extras": extras})
    return list(targets.values())
