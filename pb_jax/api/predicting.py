"""`predict`: labels for every raw point, in the input's order."""

import functools
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pb_jax.api import inputs
from pb_jax.api.inputs import Columns, Item, PathLike
from pb_jax.api.loading import load
from pb_jax.api.splits import usable
from pb_jax.data import profile
from pb_jax.errors import InputError
from pb_jax.inference.voting import CellPrediction, predict_scene
from pb_jax.io import LABEL, ReadOptions, Source, write_labelled
from pb_jax.runs import Run
from pb_jax.scenes.prepare import Context, Preparation, write_scene
from pb_jax.scenes.scene import Scene
from pb_jax.surveys.job import FolderJob
from pb_jax.surveys.paths import targets_of
from pb_jax.system import mapped
from pb_jax.system.devices import memory_advice
from pb_jax.system.resources import cores
from pb_jax.system.status import progress_bar, say


class Prediction(NamedTuple):
    """For each of a cloud's N points, in its order. A stream that the model lacks gives `None`."""

    labels: np.ndarray  # [N] class codes
    confidence: np.ndarray  # [N] the probability of that class
    boundary: np.ndarray | None  # [N] the probability of lying on a boundary
    direction: np.ndarray | None  # [N, 3] unit vectors from the nearest boundary into the object


def predicted_cells(
    run: Run, scene: Scene, votes: int, on_progress: Callable[[float], object] | None = None, levels: bool = False
) -> CellPrediction:
    """Warns first if the scene is unlike the training data. Shows a bar of its own unless `on_progress` is given."""
    _check_request(run, votes, levels)
    if on_progress is None:
        with progress_bar("Predicting") as show:
            return predicted_cells(run, scene, votes, lambda done: show(done, scene.name), levels)
    if run.profile and (found := profile.differences(run.profile, scene)):
        say(f"warning: {scene.name} is unlike the training data, so its labels may be poor: {'; '.join(found)}")
    with memory_advice("a run's batch.capacities are fixed, so predict on the CPU with JAX_PLATFORMS=cpu"):
        return predict_scene(scene, run.variables, run.settings, votes, on_progress=on_progress, levels=levels)


def _check_request(run: Run, votes: int, levels: bool) -> None:
    if levels and not run.settings.model.retro:
        raise InputError(f"{run.folder}: only Retro-FPN predicts on each level; train with model.retro=True")
    if votes < 1:
        raise InputError(f"votes must be at least 1, not {votes}")


@contextmanager
def prepared_scene(run: Run, source: Source, context: Context | None = None) -> Iterator[Scene]:
    """Not cached: a survey is labelled once, and its scenes would fill the disk."""
    with inputs.scratch_folder() as scratch:
        write_scene(source, Preparation.of(run.settings.data, labelled=False), scratch / "scene", cores(), context)
        yield usable([Scene(scratch / "scene", source.name)], run.settings)[0]


def _at_points(run: Run, scene: Scene, cells: CellPrediction, rows: slice) -> Prediction:
    cell = scene.raw(rows)["cell"]
    labels, confidence, boundary, direction, _ = cells
    return Prediction(
        run.classes.written_codes[mapped.gather(labels, cell)],
        mapped.gather(confidence, cell),
        None if boundary is None else mapped.gather(boundary, cell),
        None if direction is None else mapped.gather(direction, cell),
    )


def _on_levels(run: Run, scene: Scene, cells: CellPrediction, rows: slice) -> np.ndarray:
    """Class codes [levels, n], finest first; of level 0 alone, unless the others were asked for."""
    cell = scene.raw(rows)["cell"]
    coarse = () if cells.coarse is None else mapped.gather(cells.coarse, cell).T
    return run.classes.written_codes[np.stack([mapped.gather(cells.labels, cell), *coarse])]


def output_fields(run: Run, scene: Scene, cells: CellPrediction, extras: bool, rows: slice) -> dict[str, np.ndarray]:
    """What a labelled copy gets for the raw points at `rows`."""
    labels, *coarse = _on_levels(run, scene, cells, rows)
    fields = {LABEL: labels} | {f"level_{number}": codes for number, codes in enumerate(coarse, 1)}
    if not extras:
        return fields
    _, confidence, boundary, direction = _at_points(run, scene, cells, rows)
    fields |= {"confidence": confidence} | ({} if boundary is None else {"boundary": boundary})
    return fields | ({} if direction is None else {f"direction_{a}": direction[:, i] for i, a in enumerate("xyz")})


def predict(run: Run | PathLike, cloud: Item, *, votes: int = 1, columns: Columns = None) -> Prediction:
    """Labels one cloud: a file, a `PointCloud`, or coordinates [N, 3]. More `votes` add augmented passes."""
    run = load(run)
    with prepared_scene(run, inputs.one_cloud(cloud, ReadOptions(columns))) as scene:
        return _at_points(run, scene, predicted_cells(run, scene, votes), slice(None))


def predict_levels(run: Run | PathLike, cloud: Item, *, votes: int = 1, columns: Columns = None) -> np.ndarray:
    """Class codes [levels, N] that each level of a Retro-FPN model gives the cloud's points. Row 0 is the result."""
    run = load(run)
    with prepared_scene(run, inputs.one_cloud(cloud, ReadOptions(columns))) as scene:
        return _on_levels(run, scene, predicted_cells(run, scene, votes, levels=True), slice(None))


def predict_files(
    run: Run | PathLike,
    data: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    votes: int = 1,
    extras: bool = False,
    levels: bool = False,
    field: str | None = None,
    keep_codes: Sequence[int] = (),
    columns: Columns = None,
    context: bool = True,
) -> list[Path]:
    """Writes a labelled copy of each file in `data`: to the file `out`, or under its name in the folder `out`.

    `extras` adds the confidence, boundary probability and direction as fields, and `levels` Retro-FPN's coarser
    predictions. With `field`, the class goes into a new field of that name. Points whose code is in `keep_codes`
    keep it. With `context`, adjoining files see each other's margins. Finished files are skipped; bad ones are
    reported, and named in an error at the end.
    """
    run, names = load(run), ReadOptions(columns).columns
    _check_request(run, votes, levels)
    targets = targets_of(
        [Path(data)] if isinstance(data, str | os.PathLike) else list(map(Path, data)), Path(out), names
    )
    codes, kept = run.classes.written_codes.tolist(), sorted(set(map(int, keep_codes)))
    writing: dict[str, Any] = {"field": field, "keep_codes": kept, "options": ReadOptions(names)}

    def label(source: Source, lent: Context | None, target: Path, on_progress: Callable[[float], object]) -> int:
        with prepared_scene(run, source, lent) as scene:
            fields_of = functools.partial(
                output_fields, run, scene, predicted_cells(run, scene, votes, on_progress, levels), extras
            )
            write_labelled(source.files[0], target, fields_of, codes, **writing)
        return scene.points

    FolderJob(run, targets, writing, context=context).run(label, {"votes": votes, "extras": extras, "levels": levels})
    return list(targets.values())
