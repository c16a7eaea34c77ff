"""The commands that print scores."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import pb_jax
from pb_jax.cli import printing
from pb_jax.cli.options import AsJson, Backbone, Data, RunPath, Votes
from pb_jax.errors import InputError

ResultFile = Annotated[Path | None, Option(help="Also write the result to this .json file.")]


def evaluate(
    run: RunPath,
    data: Data,
    votes: Votes = 1,
    as_json: AsJson = False,
    out: ResultFile = None,
    radius: Annotated[
        float | None, Option(metavar="METRES", help="The width of boundaries. Default: by the grid.")
    ] = None,
    backbone: Backbone = None,
    **keywords: Any,
) -> None:
    """Score a model on the raw points of labelled clouds."""
    _check_result_file(out)
    _show_scores(pb_jax.evaluate(run, data, votes=votes, radius=radius, backbone=backbone, **keywords), as_json, out)


def pool(
    results: Annotated[list[Path], Argument(help="Files from `evaluate --out`, one per fold.")],
    as_json: AsJson = False,
    out: ResultFile = None,
) -> None:
    """Score several folds as one, as S3DIS's 6-fold protocol does."""
    _check_result_file(out, results)
    _show_scores(pb_jax.pool([_read_result(path) for path in results]), as_json, out)


def _read_result(path: Path, advice: str = "") -> dict[str, Any]:
    from pb_jax.api.evaluating import is_result

    try:
        result = json.loads(path.read_bytes())
    except ValueError:
        result = None
    if not is_result(result):
        raise InputError(f"{path}: not a result of pb-jax evaluate{advice}")
    return result


def _check_result_file(out: Path | None, inputs: Sequence[Path] = ()) -> None:
    """Refuse to replace anything but an earlier result."""
    from pb_jax.surveys.outputs import is_protected

    if out and out.suffix.lower() != ".json":
        raise InputError(f"{out}: a result file ends in .json")
    if out and out.exists():
        if any(map(out.samefile, inputs)) or is_protected(out):
            raise InputError(f"{out}: is one of the inputs, or write-protected; choose another --out")
        if out.stat().st_size:  # scripts make their temporary files first
            _read_result(out, ", so it is left as it is; choose another --out")


def _show_scores(scores: dict[str, Any], as_json: bool, out: Path | None) -> None:
    from pb_jax.io import write_json

    print(json.dumps(scores) if as_json else printing.scores(scores))  # first: scoring may have taken hours
    if out:
        write_json(out, scores)
