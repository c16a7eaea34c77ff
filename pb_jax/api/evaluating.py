"""`evaluate` and `pool`: scores on the raw points, with the protocol that gave them."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeGuard

from pb_jax.api import inputs
from pb_jax.api.inputs import Columns, Data, Inputs, PathLike
from pb_jax.api.loading import BackboneLike, load
from pb_jax.api.planning.splits import labelled_scenes, report_classes, split_holdout
from pb_jax.api.predicting import predicted_cells
from pb_jax.errors import InputError
from pb_jax.evaluation import tally
from pb_jax.inference.network import CellPrediction
from pb_jax.io import ReadOptions
from pb_jax.runs import Run
from pb_jax.scenes.scene import BLOCK_CELLS, Scene
from pb_jax.system.status import progress_bar

_POOLED_PARTS = {
    "iou": (),
    "confusion": (),
    "score_absent": (),
    "counts": ("near",),
    "boundary": ("radius",),
    "protocol": ("split", "votes", "step", "seed"),
}


def predicted_scenes(
    run: Run, scenes: Sequence[Scene], votes: int, wanted: tuple[str, ...] = ()
) -> Iterator[tuple[Scene, CellPrediction]]:
    """Yield each scene with the results for its cells, one at a time and under one progress bar."""
    total, finished = sum(scene.points for scene in scenes), 0

    def on_progress(done: float) -> None:
        show((finished + done * scene.points) / total, scene.name)

    with progress_bar("Predicting") as show:
        for scene in scenes:
            yield scene, predicted_cells(run, scene, votes, on_progress, wanted)
            finished += scene.points


def evaluate(
    run: Run | PathLike,
    data: Data,
    *,
    votes: int = 1,
    radius: float | None = None,
    backbone: BackboneLike = None,
    columns: Columns = None,
    up: str | None = None,
    units: str | None = None,
) -> dict[str, Any]:
    """Score a model on the raw points of labelled clouds. Of a prepared data set, it scores the held-out part.

    Args:
        run: A trained model, or its folder.
        data: Files, folders, prepared folders, `PointCloud`s or `(xyz, labels)` pairs; one, or a list.
        radius: How near to another label, in metres, a point is at a boundary. Default: 1.25 cells for a model of
            raw points, and else 2.5.
        votes, backbone, columns, up, units: As for `predict`.

    Returns:
        A dictionary with `oa`, `miou`, `macc` and each class's `iou` in percent, and `boundary`, `confusion` and
        `protocol`.

    Example:
        >>> pb_jax.evaluate("runs/mine", "tiles/val")["miou"]
    """
    run = load(run, backbone=backbone)
    found = Inputs.of(data, ReadOptions(columns, up, units)).labelled(run.classes)
    settings, classes = run.settings, run.classes
    radius = tally.boundary_radius(settings) if radius is None else radius
    if not 0 < radius <= (widest := BLOCK_CELLS * settings.data.grid):
        raise InputError(f"the radius of boundaries must be above 0 and at most {widest:g} m, not {radius}")
    # A benchmark's own rule holds even for a run whose config did not ask for it.
    score_absent = any(
        one.data.score_absent for one in (settings, *(each.settings.provisional for each in found.prepared))
    )

    def counts_of(scene: Scene, cells: CellPrediction) -> tally.Counts:
        return tally.scene_counts(scene, cells.labels, cells.boundary, cells.direction, settings, radius)

    def split_name(scene: Scene) -> str:
        """Every call has an "array 0", so a cloud in memory is named by its content."""
        return f"array {scene.identity[:12]}" if re.fullmatch(r"array \d+", scene.name) else scene.group or scene.name

    with inputs.scratch_folder() as scratch:
        others, held_out = split_holdout(
            labelled_scenes(found, settings, run.experiment.pipeline.features, scratch), settings
        )
        scenes = held_out + [scene for scene in others if not (held_out and scene.group)]
        if not scenes:
            raise InputError(f"{data}: holds no labelled clouds")
        ignored = report_classes("Scoring", scenes, classes)
        counts = tally.summed(itertools.starmap(counts_of, predicted_scenes(run, scenes, votes, ("streams",))))
    protocol = {
        "split": list(dict.fromkeys(map(split_name, scenes))),
        "scored_on": "raw points",
        "boundaries_on": "raw points" if settings.model.raw_points else "the grid",
        "votes": votes,
        "checkpoint": "last",
        "step": run.step,
        "seed": settings.train.seed,
    }
    extra = {"ignored": {str(code): count for code, count in ignored.items()}, "protocol": protocol}
    return tally.report(counts, classes.names, radius, score_absent) | extra


def is_result(result: Any) -> TypeGuard[dict[str, Any]]:
    """Return whether `result` has every part that `pool` reads."""
    with suppress(TypeError):
        return all(part in result and all(key in result[part] for key in keys) for part, keys in _POOLED_PARTS.items())
    return False


def pool(results: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Score several folds as one, by summing their counts, as S3DIS's 6-fold protocol does.

    Args:
        results: What `evaluate` returned for separate data, with the same classes, grid and votes.

    Returns:
        One result of the same form.

    Example:
        >>> pb_jax.pool([pb_jax.evaluate(f"runs/fold{n}", f"fold{n}/val") for n in range(6)])["miou"]
    """

    def kind(result: Mapping[str, Any]) -> tuple:
        rules = result["boundary"]["radius"], result["protocol"]["votes"], result["score_absent"]
        return list(result["iou"]), list(result["counts"]), rules

    if not results:
        raise InputError("no results were given")
    for number, result in enumerate(results, 1):
        if not is_result(result):
            raise InputError(f"result {number}: not a result of pb-jax evaluate")
    first, splits = results[0], [name for result in results for name in result["protocol"]["split"]]
    if any(kind(result) != kind(first) for result in results):
        raise InputError(
            "the results differ in classes, grid, streams, votes or data.score_absent, so they cannot be pooled"
        )
    if repeated := [name for name, count in Counter(splits).items() if count > 1]:
        raise InputError(f"{repeated[0]} is scored in more than one of the results")
    counts = tally.summed([{"confusion": result["confusion"], **result["counts"]} for result in results])
    per_fold = {name: [result["protocol"][name] for result in results] for name in ("step", "seed")}
    protocol = first["protocol"] | per_fold | {"split": splits}
    pooled = tally.report(counts, list(first["iou"]), first["boundary"]["radius"], first["score_absent"])
    return pooled | {"protocol": protocol}
