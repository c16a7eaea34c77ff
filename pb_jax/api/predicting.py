"""`predict`: labels for every raw point, in the input's order."""

import functools
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pb_jax.api import inputs
from pb_jax.api.inputs import Inputs, Item, PathLike
from pb_jax.console import progress_bar, say
from pb_jax.data.prepare import Preparation, write_scene
from pb_jax.data.scene import Scene
from pb_jax.devices import memory_advice
from pb_jax.errors import InputError
from pb_jax.inference.voting import CellPrediction, predict_scene
from pb_jax.io import LABEL, Source, check_writable, write_labelled
from pb_jax.runs import Run, RunFolder
from pb_jax.runtime import Team, cores, setup_jax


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


def predicted_cells(run: Run, scene: Scene, votes: int) -> CellPrediction:
    if votes < 1:
        raise InputError(f"votes must be at least 1, not {votes}")
    advice = "a run's batch.capacities are fixed, so predict on the CPU with JAX_PLATFORMS=cpu"
    with progress_bar("Predicting") as show, memory_advice(advice):
        return predict_scene(scene, run.variables, run.settings, votes, on_progress=lambda done: show(done, scene.name))


@contextmanager
def _prepared(run: Run, source: Source) -> Iterator[Scene]:
    """Not cached: a survey is labelled once, and its scenes would fill the disk."""
    with inputs.scratch_folder() as scratch:
        write_scene(source, Preparation.of(run.settings.data, labelled=False), scratch / "scene", cores())
        yield inputs.usable([Scene(scratch / "scene", source.name)], run.settings)[0]


def _at_points(run: Run, scene: Scene, cells: CellPrediction, rows: slice) -> Prediction:
    cell = scene.raw(rows)["cell"]
    labels, confidence, boundary, direction = cells
    return Prediction(
        run.classes.written_codes[labels[cell]],
        confidence[cell],
        None if boundary is None else boundary[cell],
        None if direction is None else direction[cell],
    )


def predict(run: Run | PathLike, cloud: Item, *, votes: int = 1) -> Prediction:
    """Labels one cloud: a file, a `PointCloud`, or coordinates [N, 3]. More `votes` add augmented passes."""
    run, sources = load(run), Inputs.of(cloud).sources
    if len(sources) != 1:
        raise InputError(f"{cloud}: predict takes one cloud; use predict_files for more")
    with _prepared(run, sources[0]) as scene:
        return _at_points(run, scene, predicted_cells(run, scene, votes), slice(None))


def predict_files(
    run: Run | PathLike, data: PathLike | Sequence[PathLike], out: PathLike, *, votes: int = 1, extras: bool = False
) -> list[Path]:
    """Writes a labelled copy of each file in `data`: to the file `out`, or under its name in the folder `out`.

    `extras` adds the confidence, boundary probability and direction as fields.
    """
    run, found = load(run), Inputs.of(data)
    if found.prepared:
        raise InputError(f"{found.prepared[0].folder}: is prepared data; name the cloud files to label")
    paths, codes = [source.files[0] for source in found.sources], run.classes.written_codes.tolist()
    targets = _targets(paths, Path(out))
    for path, target in zip(paths, targets, strict=True):
        check_writable(path, target, codes)

    def fields_of(scene: Scene, cells: CellPrediction, rows: slice) -> dict[str, np.ndarray]:
        labels, confidence, boundary, direction = _at_points(run, scene, cells, rows)
        if not extras:
            return {LABEL: labels}
        fields = {LABEL: labels, "confidence": confidence} | ({} if boundary is None else {"boundary": boundary})
        return fields | ({} if direction is None else {f"direction_{a}": direction[:, i] for i, a in enumerate("xyz")})

    for source, path, target in Team.share(list(zip(found.sources, paths, targets, strict=True))):
        with _prepared(run, source) as scene:
            write_labelled(path, target, functools.partial(fields_of, scene, predicted_cells(run, scene, votes)), codes)
        say(f"Wrote {target} ({scene.points:,} points)")
    return targets


def _targets(paths: Sequence[Path], out: Path) -> list[Path]:
    if out.is_file() or (out.suffix and not out.is_dir()):
        if len(paths) > 1:
            raise InputError(f"{out}: names a file, but there are {len(paths)} clouds to label; name a folder")
        return [out]
    # Subfolders are kept, so that files of the same name stay apart.
    absolute = [Path(os.path.abspath(path)) for path in paths]  # noqa: PTH100 - links keep their own names
    common = os.path.commonpath([path.parent for path in absolute])
    targets = [out / path.relative_to(common) for path in absolute]
    taken = {path.resolve() for path in paths}
    if clash := next((target for target in targets if target.resolve() in taken), None):
        raise InputError(f"{clash}: is one of the inputs, which are never overwritten; choose another --out")
    return targets
