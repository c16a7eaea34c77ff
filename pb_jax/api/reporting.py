"""`report`: the curves and scores of runs, side by side."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pb_jax.api.evaluating import evaluate
from pb_jax.api.inputs import Columns, Data, Inputs, PathLike
from pb_jax.config import given
from pb_jax.errors import InputError
from pb_jax.io import ReadOptions
from pb_jax.runs import Run, RunFolder
from pb_jax.scenes.classes import ClassTable
from pb_jax.system.status import say
from pb_jax.viz.picture import Picture, format_for, save
from pb_jax.viz.report import report_html, report_png
from pb_jax.viz.report.scorecard import Scorecard

_FRAME_HEIGHT = 900  # pixels, in a notebook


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
    """Compares runs, and writes the report to `out` (.html or .png) if that is given. A notebook shows the result.

    Each run is scored on the labelled `data`. Without data, its scores are those of its last validation.
    """
    named = [runs] if isinstance(runs, Run | str | os.PathLike) else list(runs)
    if not named:
        raise InputError("no runs were given")
    target = None if out is None else Path(out)
    kind = format_for(
        target,
        []
        if data is None
        else [path for s in Inputs.of(data, ReadOptions(columns, up, units)).sources for path in s.files],
    )
    folders = [run.folder if isinstance(run, Run) else Path(run) for run in named]
    # Every folder is read before any is scored, so that a mistyped one costs no time.
    cards = [_logged(folder, name) for folder, name in zip(folders, _names(folders), strict=True)]
    if data is not None:
        cards = [
            _scored(card, evaluate(run, data, votes=votes, columns=columns, up=up, units=units))
            for card, run in zip(cards, named, strict=True)
        ]
    elif not any(card.log for card in cards):
        raise InputError(f"{folders[0]}: has logged nothing yet; name labelled data to score it on with --data")
    picture = Picture(report_html(cards) if kind == "html" else report_png(cards), kind, _FRAME_HEIGHT)
    if target:
        save(picture, target)
        say(f"Wrote {target}")
    return picture


def _names(folders: Sequence[Path]) -> list[str]:
    """The folders' own names, or their paths if two are alike."""
    names = [folder.resolve().name for folder in folders]
    return names if len(set(names)) == len(names) else list(map(str, folders))


def _logged(folder: Path, name: str) -> Scorecard:
    run = RunFolder(folder)
    classes, log = ClassTable.parse(given(run.settings().data.classes)), list(run.metrics.records())
    last = next((record for record in reversed(log) if "val_miou" in record), None)
    if last is None:
        return Scorecard(name, classes, log, {}, "has no scores, since it logged no validation")
    scores = {key.removeprefix("val_"): value for key, value in last.items() if key.startswith("val_")}
    return Scorecard(name, classes, log, scores, f"scores as logged by its validation at step {last['step']:,}")


def _scored(card: Scorecard, scores: dict[str, Any]) -> Scorecard:
    protocol, radius = scores["protocol"], scores["boundary"]["radius"]
    first, *others = protocol["split"]
    where = Path(first).name + (f" and {len(others)} more" if others else "")
    how = f"step {protocol['step']:,}, {protocol['votes']} vote(s), boundaries {radius:g} m wide"
    return replace(card, scores=scores, basis=f"scored on {scores['points']:,} raw points of {where} ({how})")
