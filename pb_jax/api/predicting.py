"""`predict`: labels for every raw point, in the input's order."""

import functools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pb_jax.airborne.codes import OnlyNoise
from pb_jax.api import inputs
from pb_jax.api.inputs import Columns, Item, PathLike
from pb_jax.api.loading import load
from pb_jax.api.splits import usable
from pb_jax.data import profile
from pb_jax.errors import InputError
from pb_jax.inference.voting import CellPrediction, predict_scene
from pb_jax.io import DEFAULT_OPTIONS, LABEL, ReadOptions, Source, write_labelled
from pb_jax.runs import Run
from pb_jax.scenes.prepare import Context, Preparation, write_scene
from pb_jax.scenes.scene import Scene
from pb_jax.surveys.job import FolderJob
from pb_jax.surveys.kept_codes import Fields, KeepCodes, KeepRule, KeptCodes
from pb_jax.surveys.paths import targets_of
from pb_jax.system import mapped
from pb_jax.system.devices import memory_advice
from pb_jax.system.resources import cores
from pb_jax.system.status import progress_bar, warn

_DIRECTION = ("direction_x", "direction_y", "direction_z")


class Prediction(NamedTuple):
    """The results for each of a cloud's N points, in its order. A stream that the model lacks gives `None`.

    A withheld or noise point keeps its code, and has zeros in the other arrays.

    Attributes:
        labels: Class codes [N].
        confidence: The probability [N] of the class that the model chose.
        boundary: The probability [N] of lying on a boundary.
        direction: Unit vectors [N, 3] from the nearest boundary into the object, in the input's axes.
    """

    labels: np.ndarray
    confidence: np.ndarray
    boundary: np.ndarray | None
    direction: np.ndarray | None


class Request(NamedTuple):
    """What to predict for a cloud."""

    votes: int = 1
    extras: bool = False  # the confidence, boundary probability and direction
    levels: bool = False  # the classes on Retro-FPN's coarser levels
    keep: KeepRule = KeepRule()
    axes: ReadOptions = DEFAULT_OPTIONS  # directions are turned back into the axes that these options read


def predict(
    run: Run | PathLike,
    cloud: Item,
    *,
    votes: int = 1,
    keep_codes: KeepCodes = (),
    columns: Columns = None,
    up: str | None = None,
    units: str | None = None,
) -> Prediction:
    """Label one cloud, and return the results as arrays.

    Args:
        run: A trained model, or its folder.
        cloud: A file, a `PointCloud`, or coordinates [N, 3].
        votes: The number of passes over the cloud. Those after the first are augmented.
        keep_codes: Codes that points keep, as in [9, 17] or "64-70". In LAS, so do the codes of classes that the model
            lacks, unless this is "none".
        columns: What each column of a text or NumPy file holds, as in "x,y,z,label".
        up: The axis that points up, if not "z".
        units: The unit of the coordinates, as in "ft", or "m,ft" for a vertical unit of its own.

    Returns:
        The class code, confidence, boundary probability and direction of each point.

    Example:
        >>> labels, confidence, boundary, direction = pb_jax.predict("runs/mine", "tile.laz")
    """
    reading = ReadOptions(columns, up, units)
    request = Request(votes, extras=True, keep=KeepRule.parse(keep_codes), axes=reading)
    with labelled(load(run), inputs.one_cloud(cloud, reading), request) as (fields_of, kept):
        fields = fields_of(slice(0, kept.points))
    direction = np.column_stack([fields[name] for name in _DIRECTION]) if _DIRECTION[0] in fields else None
    return Prediction(fields[LABEL], fields["confidence"], fields.get("boundary"), direction)


def predict_levels(
    run: Run | PathLike,
    cloud: Item,
    *,
    votes: int = 1,
    keep_codes: KeepCodes = (),
    columns: Columns = None,
    up: str | None = None,
    units: str | None = None,
) -> np.ndarray:
    """Return the class that each level of a Retro-FPN model gives each point of one cloud.

    Args:
        run: A model trained with `model.retro=True`, or its folder.
        cloud, votes, keep_codes, columns, up, units: As for `predict`.

    Returns:
        Class codes [levels, N], finest first. Row 0 is what `predict` returns.

    Example:
        >>> final, *coarser = pb_jax.predict_levels("runs/retro", "tile.laz")
    """
    request = Request(votes, levels=True, keep=KeepRule.parse(keep_codes))
    with labelled(load(run), inputs.one_cloud(cloud, ReadOptions(columns, up, units)), request) as (fields_of, kept):
        return np.stack(list(fields_of(slice(0, kept.points)).values()))


def predict_files(
    run: Run | PathLike,
    data: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    votes: int = 1,
    extras: bool = False,
    levels: bool = False,
    field: str | None = None,
    keep_codes: KeepCodes = (),
    columns: Columns = None,
    up: str | None = None,
    units: str | None = None,
    context: bool = True,
    overwrite: bool = False,
) -> list[Path]:
    """Write a labelled copy of each file. Finished copies are skipped, so the same call resumes a job.

    Args:
        run: A trained model, or its folder.
        data: Cloud files, or folders of them.
        out: The file to write, or a folder in which each copy gets its input's name.
        votes, keep_codes, columns, up, units: As for `predict`.
        extras: Add the confidence, boundary probability and direction as fields.
        levels: Add the class on each of Retro-FPN's coarser levels.
        field: Write the class to a new field of this name, and leave the class field as it is.
        context: Let files that adjoin see each other's margins.
        overwrite: Also replace files that were changed or write-protected, or that pb-jax did not write.

    Returns:
        The paths of the copies.

    Raises:
        InputError: After all other files are done, naming those that are bad or whose copy may not be replaced.

    Example:
        >>> pb_jax.predict_files("runs/mine", "survey", "labelled", extras=True)
    """
    run, reading = load(run), ReadOptions(columns, up, units)
    request = Request(votes, extras, levels, KeepRule.parse(keep_codes), reading)
    _check_request(run, votes, levels)
    named = list(data) if isinstance(data, Iterable) and not isinstance(data, str) else [data]
    if not all(isinstance(path, str | os.PathLike) for path in named):
        raise InputError("predict_files takes files and folders; label a cloud in memory with predict")
    targets = targets_of(list(map(Path, named)), out, reading)

    def label(source: Source, margins: Context | None, target: Path, on_progress: Callable[[float], object]) -> int:
        with labelled(run, source, request, margins, on_progress) as (fields_of, kept):
            codes = [*run.classes.written_codes.tolist(), *kept.codes]
            write_labelled(source.files[0], target, fields_of, codes, field=field, options=reading)
        if field is None:
            kept.report_replaced()
        return kept.points

    FolderJob(run, targets, reading, field, overwrite=overwrite).run(label, request, context=context)
    return list(targets.values())


@contextmanager
def labelled(
    run: Run,
    source: Source,
    request: Request,
    context: Context | None = None,
    on_progress: Callable[[float], object] | None = None,
) -> Iterator[tuple[Callable[[slice], Fields], KeptCodes]]:
    """Label `source`, and yield a function from a slice of its rows to their output fields, and the codes it kept.

    The fields are `label`, and as requested `level_1` and up, `confidence`, `boundary` and `direction_x`, `_y`, `_z`.
    """
    _check_request(run, request.votes, request.levels)
    with inputs.scratch_folder() as scratch:  # not the cache: a survey is labelled once, and would fill the disk
        kept = KeptCodes(source, run.classes, request.keep, scratch / "codes")
        try:
            preparation = Preparation.of(run.settings.data, labelled=False)
            write_scene(kept.source, preparation, scratch / "scene", cores(), context)
        except OnlyNoise:
            scene, cells = None, _blank_cell(run, request.levels)
        else:
            (scene,) = usable([Scene(scratch / "scene", source.name)], run.settings)
            cells = predicted_cells(run, scene, request.votes, on_progress, request.levels)
        kept.report_kept()
        yield functools.partial(kept.expand, functools.partial(_output_fields, run, scene, cells, request)), kept


def predicted_cells(
    run: Run, scene: Scene, votes: int, on_progress: Callable[[float], object] | None = None, levels: bool = False
) -> CellPrediction:
    """Return the results for a scene's cells, after a warning if it is unlike the training data.

    Without `on_progress`, it shows a progress bar of its own.
    """
    _check_request(run, votes, levels)
    if on_progress is None:
        with progress_bar("Predicting") as show:
            return predicted_cells(run, scene, votes, lambda done: show(done, scene.name), levels)
    if run.profile and (found := profile.differences(run.profile, scene)):
        warn(f"{scene.name} is unlike the training data, so its labels may be poor: {'; '.join(found)}")
    with memory_advice("a run's batch.capacities are fixed, so predict on the CPU with JAX_PLATFORMS=cpu"):
        return predict_scene(scene, run.variables, run.settings, votes, on_progress=on_progress, levels=levels)


def _check_request(run: Run, votes: int, levels: bool) -> None:
    if levels and not run.settings.model.retro:
        raise InputError(f"{run.folder}: only Retro-FPN predicts on each level; train with model.retro=True")
    if votes < 1:
        raise InputError(f"votes must be at least 1, not {votes}")


def _blank_cell(run: Run, levels: bool) -> CellPrediction:
    """Return zeros that stand in for the results of a cloud in which no point takes part."""
    model, values = run.settings.model, np.zeros(1, np.float32)
    return CellPrediction(
        np.zeros(1, np.int16),
        values,
        values if model.boundary else None,
        np.zeros((1, 3), np.float32) if model.direction else None,
        np.zeros((1, run.settings.retro_height - 1), np.int16) if levels else None,
    )


def _output_fields(run: Run, scene: Scene | None, cells: CellPrediction, request: Request, rows: slice) -> Fields:
    """Return the requested fields for the scene's raw points at `rows`."""
    cell, codes = np.empty(0, np.int32) if scene is None else scene.raw(rows)["cell"], run.classes.written_codes
    fields = {LABEL: codes[mapped.gather(cells.labels, cell)]}
    if cells.coarse is not None:
        fields |= {f"level_{n}": codes[level] for n, level in enumerate(mapped.gather(cells.coarse, cell).T, 1)}
    if request.extras:
        fields["confidence"] = mapped.gather(cells.confidence, cell)
        if cells.boundary is not None:
            fields["boundary"] = mapped.gather(cells.boundary, cell)
        if cells.direction is not None:
            fields |= zip(_DIRECTION, request.axes.to_input_axes(mapped.gather(cells.direction, cell)).T, strict=True)
    return fields
