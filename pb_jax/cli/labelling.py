"""The commands that write a run's labels."""

from pathlib import Path
from typing import Annotated

import typer

import pb_jax
from pb_jax.cli.options import (
    CLOUDS,
    Columns,
    Coordinator,
    Processes,
    ProcessId,
    RunPath,
    Threads,
    Votes,
    join_processes,
    limit_cores,
)
from pb_jax.errors import InputError


def predict(
    run: RunPath,
    data: Annotated[list[Path], typer.Argument(help=f"{CLOUDS}, or folders of them.")],
    out: Annotated[Path, typer.Option(help="The file to write, or a folder for several.")],
    extras: Annotated[bool, typer.Option("--extras", help="Add confidence, boundary and direction fields.")] = False,
    levels: Annotated[bool, typer.Option("--levels", help="Add the class on each of Retro-FPN's levels.")] = False,
    field: Annotated[
        str | None, typer.Option(metavar="NAME", help="Write the class to this new field, and leave the class field.")
    ] = None,
    keep_codes: Annotated[
        str | None, typer.Option(metavar="CODE,...", help="Points with these codes keep them, as in 7,18 for noise.")
    ] = None,
    columns: Columns = None,
    context: Annotated[bool, typer.Option(help="Let files that adjoin see each other's margins.")] = True,
    votes: Votes = 1,
    threads: Threads = None,
    coordinator: Coordinator = None,
    processes: Processes = None,
    process_id: ProcessId = None,
) -> None:
    """Write a copy of each cloud with every point labelled. The same command skips finished files."""
    limit_cores(threads)
    join_processes(coordinator, processes, process_id)
    kept = _codes(keep_codes)
    pb_jax.predict_files(
        run,
        data,
        out,
        votes=votes,
        extras=extras,
        levels=levels,
        field=field,
        keep_codes=kept,
        columns=columns,
        context=context,
    )


def submit(
    run: RunPath,
    data: Annotated[Path, typer.Argument(help="The prepared SensatUrban, ScanNet or SemanticKITTI folder.")],
    out: Annotated[Path, typer.Option(help="The .zip file to write.")],
    votes: Votes = 1,
    threads: Threads = None,
) -> None:
    """Write the submission for the test split of SensatUrban, ScanNet or SemanticKITTI."""
    limit_cores(threads)
    pb_jax.submit(run, data, out, votes=votes)


def _codes(text: str | None) -> list[int]:
    try:
        return [int(code) for code in (text or "").split(",") if code.strip()]
    except ValueError:
        raise InputError(f"--keep-codes takes whole numbers, as in 7,18, not {text!r}") from None
