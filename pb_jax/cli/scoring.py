"""The commands that print scores."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

import pb_jax
from pb_jax.cli import printing
from pb_jax.cli.options import AsJson, Columns, Data, RunPath, Threads, Votes, limit_cores
from pb_jax.errors import InputError

ResultFile = Annotated[Path | None, typer.Option(help="Also write the result to this .json file.")]


def evaluate(
    run: RunPath,
    data: Data,
    columns: Columns = None,
    votes: Votes = 1,
    as_json: AsJson = False,
    out: ResultFile = None,
    threads: Threads = None,
) -> None:
    """Score a model on the raw points of labelled clouds."""
    limit_cores(threads)
    _check_result_file(out)
    _show_scores(pb_jax.evaluate(run, data, votes=votes, columns=columns), as_json, out)


def pool(
    results: Annotated[list[Path], typer.Argument(help="Files from `evaluate --out`, one per fold.")],
    as_json: AsJson = False,
    out: ResultFile = None,
) -> None:
    """Score several folds as one, as S3DIS's 6-fold protocol does."""
    _check_result_file(out)
    _show_scores(pb_jax.pool([_read_result(path) for path in results]), as_json, out)


def _read_result(path: Path) -> dict[str, Any]:
    from pb_jax.api.evaluating import check_result

    try:
        result = json.loads(path.read_bytes())
    except ValueError:
        result = {}
    check_result(str(path), result)
    return result


def _check_result_file(out: Path | None) -> None:
    if out and out.suffix.lower() != ".json":
        raise InputError(f"{out}: a result file ends in .json")


def _show_scores(scores: dict[str, Any], as_json: bool, out: Path | None) -> None:
    from pb_jax.io import write_json

    print(json.dumps(scores) if as_json else printing.scores(scores))  # first: scoring may have taken hours
    if out:
        write_json(out, scores)
