"""`predict`: labels for every raw point, in the input's order."""

import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np

from pb_jax.airborne import asprs
from pb_jax.airborne.codes import OnlyNoise
from pb_jax.airborne.ground import PredictedGround
from pb_jax.api import inputs
from pb_jax.api.inputs import Columns, Item, PathLike
from pb_jax.api.loading import BackboneLike, load
from pb_jax.errors import InputError
from pb_jax.evaluation.calibration import calibrated, calibrated_probabilities
from pb_jax.inference.network import CellPrediction, predict_scene
from pb_jax.inference.raw_points import OnCells, predict_points
from pb_jax.io import DEFAULT_OPTIONS, LABEL, ReadOptions, Source, write_labelled
from pb_jax.io.retained import retaining
from pb_jax.runs import Run, profile
from pb_jax.scenes.blocks import BlockCloud
from pb_jax.scenes.prepare import Context, Tally, read_records, record_dtype, write_scene
from pb_jax.scenes.scene import Scene
from pb_jax.scenes.tiling import read_spill
from pb_jax.surveys.file_tally import FileSummary, FileTally
from pb_jax.surveys.job import FolderJob
from pb_jax.surveys.kept_codes import Fields, KeepCodes, KeepRule, KeptCodes
from pb_jax.surveys.paths import names_a_file, targets_of
from pb_jax.system import mapped
from pb_jax.system.devices import memory_advice
from pb_jax.system.resources import cores
from pb_jax.system.status import progress_bar, warn

_DIRECTION = ("direction_x", "direction_y", "direction_z")


class _Outputs(NamedTuple):
    labels: np.ndarray
    confidence: np.ndarray
    boundary: np.ndarray | None
    direction: np.ndarray | None


class Prediction(_Outputs):
    """The results for each of a cloud's N points, in its order. It unpacks into the first four.

    A stream that the model lacks gives `None`. A withheld or noise point keeps its code, and has zeros elsewhere.

    Attributes:
        labels: Class codes [N].
        confidence: The probability [N] of that class.
        boundary: The probability [N] of lying on a boundary.
        direction: Unit vectors [N, 3] from the nearest boundary into the object, in the input's axes.
        probabilities: If asked for, the probability [N, classes] of each class, in the order of `run.classes.names`.
        features: If asked for, the features [N, C] from which the network tells the classes.
        height_above_ground: Metres [N] above the predicted ground, for an airborne model with a class for code 2.
    """

    probabilities: np.ndarray | None = None
    features: np.ndarray | None = None
    height_above_ground: np.ndarray | None = None


class Request(NamedTuple):
    """What to predict for a cloud."""

    votes: int = 1
    extras: bool = False  # the confidence, boundary probability, direction and height above the ground
    levels: bool = False  # the classes on Retro-FPN's coarser levels
    keep: KeepRule = KeepRule()
    axes: ReadOptions = DEFAULT_OPTIONS  # directions are turned back into the axes that these options read
    probabilities: bool = False
    features: bool = False
    vegetation_heights: tuple[float, float] = asprs.VEGETATION_HEIGHTS
    confidence: bool = False  # also without the other extras

    @property
    def wanted(self) -> tuple[str, ...]:
        """The optional parts of a `CellPrediction` that it needs."""
        parts = {
            "streams": self.extras,
            "coarse": self.levels,
            "probabilities": self.probabilities,
            "features": self.features,
        }
        return tuple(name for name, asked in parts.items() if asked)


def predict(
    run: Run | PathLike,
    cloud: Item,
    *,
    votes: int = 1,
    probabilities: bool = False,
    features: bool = False,
    vegetation_heights: asprs.Heights = None,
    backbone: BackboneLike = None,
    columns: Columns = None,
    up: str | None = None,
    units: str | None = None,
) -> Prediction:
    """Label one cloud, and return the results as arrays.

    Args:
        run: A trained model, its folder, an exported file, or "airborne" for the installed model.
        cloud: A file, a `PointCloud`, or coordinates [N, 3].
        votes: The number of passes over the cloud. Those after the first are augmented.
        probabilities, features: Also return these arrays; see `Prediction`.
        vegetation_heights: For "airborne", the metres above the ground at which codes 4 and 5 begin. Default: (0.5, 2).
        backbone: As for `load`.
        columns: What each column of a text or NumPy file holds, as in "x,y,z,label".
        up: The axis that points up, if not "z".
        units: The unit of the coordinates, as in "ft", or "m,ft" for a vertical unit of its own.

    Returns:
        The class code, confidence, boundary probability and direction of each point.

    Example:
        >>> labels, confidence, boundary, direction = pb_jax.predict("runs/mine", "tile.laz")
    """
    run, reading = load(run, backbone=backbone), ReadOptions(columns, up, units)
    limits = asprs.vegetation_limits(vegetation_heights, run.settings)
    request = Request(
        votes, extras=True, axes=reading, probabilities=probabilities, features=features, vegetation_heights=limits
    )
    with labelled(run, inputs.one_cloud(cloud, reading), request) as (fields_of, kept):
        fields = fields_of(slice(0, kept.points))

    def stacked(prefix: str) -> np.ndarray | None:
        columns = [values for name, values in fields.items() if name.startswith(prefix)]
        return np.column_stack(columns) if columns else None

    result = Prediction(fields[LABEL], fields["confidence"], fields.get("boundary"), stacked("direction_"))
    result.probabilities, result.features = stacked("probability_"), stacked("feature_")
    result.height_above_ground = fields.get(asprs.HEIGHT)
    return result


def predict_levels(
    run: Run | PathLike,
    cloud: Item,
    *,
    votes: int = 1,
    backbone: BackboneLike = None,
    columns: Columns = None,
    up: str | None = None,
    units: str | None = None,
) -> np.ndarray:
    """Return the class that each level of a Retro-FPN model gives each point of one cloud.

    Args:
        run: A model trained with `model.retro=True`, or its folder.
        cloud, votes, backbone, columns, up, units: As for `predict`.

    Returns:
        Class codes [levels, N], finest first. Row 0 is what `predict` returns.

    Example:
        >>> final, *coarser = pb_jax.predict_levels("runs/retro", "tile.laz")
    """
    source = inputs.one_cloud(cloud, ReadOptions(columns, up, units))
    with labelled(load(run, backbone=backbone), source, Request(votes, levels=True)) as (fields_of, kept):
        return np.stack(list(fields_of(slice(0, kept.points)).values()))


def predict_files(
    run: Run | PathLike,
    data: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    votes: int = 1,
    backbone: BackboneLike = None,
    extras: bool = False,
    levels: bool = False,
    probabilities: bool = False,
    field: str | None = None,
    keep_codes: KeepCodes = (),
    vegetation_heights: asprs.Heights = None,
    columns: Columns = None,
    up: str | None = None,
    units: str | None = None,
    context: bool = True,
    overwrite: bool = False,
) -> list[Path]:
    """Write a labelled copy of each file. Finished copies are skipped, so the same call resumes a job.

    Args:
        run: A trained model, its folder, an exported file, or "airborne" for the installed model.
        data: Cloud files, or folders of them.
        out: The file to write, or a folder in which each copy gets its input's name. A folder also gets
            summary.csv with a row for each file, and summary.png with a map of the expected errors.
        votes, vegetation_heights, backbone, columns, up, units: As for `predict`.
        extras: Add the confidence, boundary probability, direction and height above the ground as fields.
        levels: Add the class on each of Retro-FPN's coarser levels.
        probabilities: Add a field `probability_<code>` for each class.
        field: Write the class to a new field of this name, and leave the class field as it is.
        keep_codes: Codes that points keep, as in [9, 17] or "64-70". LAS's class field also keeps the codes of classes
            that the model lacks, unless this is "none". With "none", "airborne" also labels flagged noise anew.
        context: Let files that adjoin see each other's margins.
        overwrite: Also replace files that were changed or write-protected, or that pb-jax did not write.

    Returns:
        The paths of the copies.

    Raises:
        InputError: After all other files are done, naming those that are bad or whose copy may not be replaced.

    Example:
        >>> pb_jax.predict_files("runs/mine", "survey", "labelled", extras=True)
    """
    run, reading = load(run, backbone=backbone), ReadOptions(columns, up, units)
    keep = KeepRule.parse(keep_codes, replacing=field is None)
    limits = asprs.vegetation_limits(vegetation_heights, run.settings)
    request = Request(votes, extras, levels, keep, reading, probabilities, vegetation_heights=limits, confidence=True)
    _check_request(run, votes, levels)
    named = list(data) if isinstance(data, Iterable) and not isinstance(data, str) else [data]
    if not all(isinstance(path, str | os.PathLike) for path in named):
        raise InputError("predict_files takes files and folders; label a cloud in memory with predict")
    paths = list(map(Path, named))
    targets, folder = targets_of(paths, out, reading), None if names_a_file(out, paths) else Path(out)
    names = {code: name for name, own in zip(run.classes.names, run.classes.codes, strict=True) for code in own}

    def label(source: Source, margins: Context | None, target: Path, show: Callable[[float], object]) -> FileSummary:
        tally = FileTally(source, len(targets))
        with retaining(), labelled(run, tally.source, request, margins, show) as (fields_of, kept):
            codes = [*asprs.written_codes(run.settings), *kept.codes]
            counted = functools.partial(tally.counted, fields_of, codes, extras)
            write_labelled(source.files[0], target, counted, codes, field=field, options=reading)
        if field is None:
            kept.report_replaced()
        return tally.summary(names, run.settings.data.grid)

    FolderJob(run, targets, reading, field, keep, folder, overwrite=overwrite).run(label, request, context=context)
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

    The fields are `label`, and as requested `level_1` and up, `probability_<code>`, `feature_0` and up,
    `confidence`, `boundary`, `direction_x`, `_y`, `_z` and `height_above_ground`.
    """
    _check_request(run, request.votes, request.levels)
    needs_heights = request.extras or asprs.splits_by_height(run.settings)
    ground_label = asprs.ground_label(run.settings) if needs_heights else None
    with ExitStack() as stack:
        kept = stack.enter_context(closing(KeptCodes(source, run.settings, request.keep)))
        try:
            cloud = _gathered(run, kept.source, context, stack)
        except OnlyNoise:
            cells, rows_of = _blank_cell(run, request), _rows_in(None)
            heights = None if ground_label is None else np.zeros(1, np.float32)
        else:
            run.experiment.pipeline.features.check(cloud, run.settings)
            ground = None if ground_label is None else PredictedGround(cast(BlockCloud, cloud), ground_label)
            on_cells = ground.add if ground else None
            cells = predicted_cells(run, cloud, request.votes, on_progress, request.wanted, on_cells)
            rows_of, heights = _rows_in(cloud), ground.heights(cells.labels) if ground else None
            del cloud, ground, on_cells  # the points of a `BlockCloud` are no longer needed
        kept.report_kept()
        fields_of = functools.partial(_output_fields, run, rows_of, cells, heights, request)
        yield functools.partial(kept.expand, fields_of), kept


def _gathered(run: Run, source: Source, context: Context | None, stack: ExitStack) -> Scene | BlockCloud:
    """Read `source` into the form that the model labels. Not into the cache, which a survey would fill."""
    preparation = run.experiment.pipeline.features.preparation(labelled=False)
    if not run.settings.model.raw_points:
        folder = stack.enter_context(inputs.scratch_folder()) / "scene"
        write_scene(source, preparation, folder, cores(), context)
        return Scene(folder, source.name)
    tally, dtype = Tally(), record_dtype(len(preparation.fields))
    margins = (chunk for path in (context.margins if context else ()) for chunk in read_spill(path, dtype))
    chunks = itertools.chain(read_records(source, preparation.fields, tally=tally), margins)
    return BlockCloud(source.name, chunks, preparation.fields, preparation.grid, tally)


def _rows_in(cloud: Scene | BlockCloud | None) -> Callable[[slice], np.ndarray | slice]:
    """Return the function from some raw points to the rows of their results."""
    return (lambda rows: cloud.raw(rows)["cell"]) if isinstance(cloud, Scene) else _same_rows


def _same_rows(rows: slice) -> slice:
    return rows


def predicted_cells(
    run: Run,
    scene: Scene | BlockCloud,
    votes: int,
    on_progress: Callable[[float], object] | None = None,
    wanted: tuple[str, ...] = (),
    on_cells: OnCells | None = None,
) -> CellPrediction:
    """Return the results for a scene's cells, after a warning if it is unlike the training data.

    Without `on_progress`, it shows a progress bar of its own.
    """
    _check_request(run, votes, "coarse" in wanted)
    if on_progress is None:
        with progress_bar("Predicting") as show:
            return predicted_cells(run, scene, votes, lambda done: show(done, scene.name), wanted, on_cells)
    if run.profile and (found := profile.differences(run.profile, scene, run.experiment.pipeline.features)):
        warn(f"{scene.name} is unlike the training data, so its labels may be poor: {'; '.join(found)}")
    with memory_advice("a run's batch shapes are fixed, so predict on the CPU with JAX_PLATFORMS=cpu"):
        if isinstance(scene, Scene):
            return predict_scene(scene, run.variables, run.experiment, votes, 1.0, on_progress, wanted)
        return predict_points(scene, run.variables, run.experiment, votes, 1.0, on_progress, wanted, on_cells)


def _check_request(run: Run, votes: int, levels: bool) -> None:
    if levels and not run.settings.model.retro:
        raise InputError(f"{run.folder}: only Retro-FPN predicts on each level; train with model.retro=True")
    if votes < 1:
        raise InputError(f"votes must be at least 1, not {votes}")


def _blank_cell(run: Run, request: Request) -> CellPrediction:
    """Return zeros that stand in for the results of a cloud in which no point takes part."""
    model, values = run.settings.model, np.zeros(1, np.float32)
    return CellPrediction(
        np.zeros(1, np.int16),
        values,
        values if model.boundary else None,
        np.zeros((1, 3), np.float32) if model.direction else None,
        np.zeros((1, run.settings.retro.height - 1), np.int16) if request.levels else None,
        np.zeros((1, len(run.classes)), np.float32) if request.probabilities else None,
    )


def _output_fields(
    run: Run,
    rows_of: Callable[[slice], np.ndarray | slice],
    cells: CellPrediction,
    heights: np.ndarray | None,
    request: Request,
    rows: slice,
) -> Fields:
    """Return the requested fields for the raw points at `rows`."""
    at, codes = rows_of(rows), run.classes.written_codes

    def columns(results: np.ndarray) -> np.ndarray:
        return mapped.gather(results, at).T

    above = None if heights is None else columns(heights)

    def coded(labels: np.ndarray) -> np.ndarray:
        if above is None or not asprs.splits_by_height(run.settings):
            return codes[labels]
        return asprs.codes_by_height(labels, above, run.classes, request.vegetation_heights)

    fields = {LABEL: coded(columns(cells.labels))}
    if cells.coarse is not None:
        fields |= {f"level_{n}": coded(level) for n, level in enumerate(columns(cells.coarse), 1)}
    if cells.probabilities is not None:
        probabilities = calibrated_probabilities(mapped.gather(cells.probabilities, at), run.temperature)
        fields |= {f"probability_{code}": own for code, own in zip(codes, probabilities.T, strict=True)}
    if cells.features is not None:
        fields |= {f"feature_{n}": channel for n, channel in enumerate(columns(cells.features))}
    if request.extras or request.confidence:
        fields["confidence"] = calibrated(columns(cells.confidence), run.temperature)
    if request.extras:
        if cells.boundary is not None:
            fields["boundary"] = columns(cells.boundary)
        if cells.direction is not None:
            fields |= zip(_DIRECTION, request.axes.to_input_axes(columns(cells.direction).T).T, strict=True)
        if above is not None:
            fields[asprs.HEIGHT] = above
    return fields
