"""`evaluate` and `pool`: scores on the raw points, with the protocol that gave them."""

from collections.abc import Mapping, Sequence
from typing import Any

from pb_jax.api import inputs
from pb_jax.api.inputs import Data, Inputs, PathLike
from pb_jax.api.predicting import load, predicted_cells
from pb_jax.errors import InputError
from pb_jax.evaluation import tally
from pb_jax.runs import Run


def evaluate(run: Run | PathLike, data: Data, *, votes: int = 1) -> dict[str, Any]:
    """Scores `run` on labelled `data`; of a prepared data set, on the part that the run held out.

    The result has `oa`, `miou`, `macc` and per-class `iou` in percent, `boundary`, `confusion` and `protocol`.
    """
    run = load(run)
    settings, classes = run.settings, run.classes
    with inputs.scratch_folder() as scratch:
        others, held_out = inputs.split_holdout(Inputs.of(data).scenes(settings, scratch), settings)
        scenes = held_out + [scene for scene in others if not (held_out and scene.group)]
        if not scenes:
            raise InputError(f"{data}: holds no labelled clouds")
        ignored = inputs.report_classes("Scoring", scenes, classes)
        counts = []
        for scene in scenes:
            labels, _, boundary, direction = predicted_cells(run, scene, votes)
            counts.append(tally.scene_counts(scene, labels, boundary, direction, len(classes), settings.data.subsample))
    radius = round(tally.BOUNDARY_RADIUS_CELLS * scenes[0].grid, 9)
    protocol = {
        "split": list(dict.fromkeys(scene.group or scene.name for scene in scenes)),
        "scored_on": "raw points",
        "votes": votes,
        "checkpoint": "last",
        "step": run.step,
        "seed": settings.train.seed,
    }
    extra = {"ignored": {str(code): count for code, count in ignored.items()}, "protocol": protocol}
    return tally.report(tally.summed(counts), classes.names, radius) | extra


def pool(results: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """One result from those of `evaluate` on separate splits, by summing counts: S3DIS's 6-fold protocol."""

    def kind(result: Mapping[str, Any]) -> tuple:
        return (list(result["iou"]), result["boundary"]["radius"], list(result["counts"]), result["protocol"]["votes"])

    first, splits = results[0], [name for result in results for name in result["protocol"]["split"]]
    if any(kind(result) != kind(first) for result in results):
        raise InputError("the results differ in classes, grid, streams or votes, so they cannot be pooled")
    if repeated := [name for name in splits if splits.count(name) > 1]:
        raise InputError(f"{repeated[0]} is scored in more than one of the results")
    counts = tally.summed([{"confusion": result["confusion"], **result["counts"]} for result in results])
    per_fold = {name: [result["protocol"][name] for result in results] for name in ("step", "seed")}
    protocol = first["protocol"] | per_fold | {"split": splits}
    return tally.report(counts, list(first["iou"]), first["boundary"]["radius"]) | {"protocol": protocol}
