"""`report`: the curves and scores of runs, side by side."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pb_jax.api.evaluating import evaluate
from pb_jax.api.inputs import Columns, Data, PathLike
from pb_jax.api.loading import manifest_of
from pb_jax.errors import InputError
from pb_jax.runs import Run, RunFolder
from pb_jax.runs.manifest import Manifest
from pb_jax.system.status import say
from pb_jax.viz.logged_warnings import logged_warnings
from pb_jax.viz.picture import Picture, output_format, save
from pb_jax.viz.report.pages import report_html, report_png
from pb_jax.viz.report.results import RunResult, group_by_seed
from pb_jax.viz.report.table import report_csv
from pb_jax.weights import located

_FRAME_HEIGHT = 900  # pixels, in a notebook
_NO_EFFECT_ON_SCORES = ("train.checkpoint_every", "train.log_every", "train.validations", "model.remat")


def report(
    runs: Run | PathLike | Sequence[Run | PathLike],
    out: PathLike | None = None,
    *,
    data: Data | None = None,
    votes: int = 1,
    columns: Columns = None,
    up: str | None = None,
    units: str | None = None,
) -> Picture:
    """Compare the training curves and scores of runs.

    Runs that differ only in their seed are grouped, and shown as mean ± standard deviation.

    Args:
        runs: One run or several, as folders or as loaded runs.
        out: The .html page, .png picture or .csv table to write. It replaces only what `view` or `report` wrote.
        data: Labelled data to score each run on. Without it, the scores are those of each run's last validation.
        votes: How many predictions to average, as in `evaluate`.
        columns: The names of the columns of `data`, if it is text without a header.
        up: The axis of the files that points up, if it is not z.
        units: The unit of the coordinates, such as "ft", in place of what the files state.

    Returns:
        The report, as a page if there is no `out`. A notebook shows it.

    Example:
        >>> pb_jax.report(["runs/guided", "runs/baseline"], "report.html", data="tiles/val")
    """
    runs = [runs] if isinstance(runs, Run | str | os.PathLike) else list(runs)
    if not runs:
        raise InputError("no runs were given")
    kind = output_format(out, ("html", "png", "csv"))
    folders = [run.folder if isinstance(run, Run) else located(run) for run in runs]
    # Every folder is read before any is scored, so that a mistyped one costs no time.
    results = [_read_run(folder, name, data is None) for folder, name in zip(folders, _names(folders), strict=True)]
    warnings: list[str] = []
    if data is not None:
        for number, run in enumerate(runs):
            name = results[number].name
            try:
                with logged_warnings() as logged:
                    scores = evaluate(run, data, votes=votes, columns=columns, up=up, units=units)
            except InputError as error:
                raise InputError(f"cannot score the run {name}: {error}") from error
            results[number] = _with_scores(results[number], scores)
            warnings += [f"{name}: {warning}" for warning in logged]
    elif not any(result.log for result in results):
        raise InputError(f"{folders[0]}: has logged nothing yet; name labelled data to score it on with --data")
    groups = group_by_seed(results)
    if kind == "csv":
        picture = Picture(report_csv(groups), kind)
    else:
        picture = Picture((report_html if kind == "html" else report_png)(groups, warnings), kind, _FRAME_HEIGHT)
    if out is not None:
        save(picture, out)
        say(f"Wrote {out}")
    return picture


def _names(folders: Sequence[Path]) -> list[str]:
    """Return the folders' own names, or their paths if two are alike."""
    names = [folder.resolve().name for folder in folders]
    return names if len(set(names)) == len(names) else list(map(str, folders))


def _read_run(folder: Path, name: str, uses_logged_scores: bool) -> RunResult:
    run = RunFolder(folder)
    manifest, log = manifest_of(folder), list(run.metrics.records()) if folder.is_dir() else []
    last: dict[str, Any] = next((record for record in reversed(log) if "val_miou" in record), {})
    scores = {key.removeprefix("val_"): value for key, value in last.items() if key.startswith("val_")}
    step = last.get("step")
    basis = (
        f"scores as logged by its validation at step {step:,}"
        if last
        else "has no scores, since it logged no validation"
    )
    experiment = _experiment(manifest, uses_logged_scores)
    if folder.is_file():
        experiment["file"] = str(folder)  # an exported model does not say what it was trained on
    elif not _is_finished(manifest, log[-1] if log else {}):
        # A run that stopped early, or still trains, is averaged only with those that have come just as far.
        experiment["stopped at"] = step if uses_logged_scores else run.steps()[-1:]
    classes = manifest.settings.data.classes
    return RunResult(name, manifest.settings.train.seed, experiment, classes, log, scores, step, basis)


def _experiment(manifest: Manifest, uses_logged_scores: bool) -> dict[str, Any]:
    """Return all that decides a run's scores but for its seed: its settings, training data and starting weights."""
    ignored = {"train.seed", *_NO_EFFECT_ON_SCORES} | (set() if uses_logged_scores else {"train.validation_crops"})
    settings = {name: value for name, value in manifest.settings.flat().items() if name not in ignored}
    others = manifest.model_dump(exclude={"settings": True, "stated": True, "profile": True, "origin": {"given"}})
    return settings | others | {"scenes": sorted(manifest.scenes)}


def _is_finished(manifest: Manifest, last_record: Mapping[str, Any]) -> bool:
    train = manifest.settings.train
    by_steps = train.steps and last_record.get("step", 0) >= train.steps
    # The last step comes a little before the time is up, to leave room for the last validation.
    return bool(by_steps or (train.minutes and last_record.get("seconds", 0) >= 0.9 * 60 * train.minutes - 2))


def _with_scores(result: RunResult, scores: Mapping[str, Any]) -> RunResult:
    protocol, radius = scores["protocol"], scores["boundary"]["radius"]
    first, *others = protocol["split"]
    where = Path(first).name + (f" and {len(others)} more" if others else "")
    how = f"step {protocol['step']:,}, {protocol['votes']} vote(s), boundaries {radius:g} m wide"
    basis = f"scored on {scores['points']:,} raw points of {where} ({how})"
    return replace(result, scores=scores, step=protocol["step"], basis=basis)
