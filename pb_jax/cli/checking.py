"""The commands that examine data or a model, and write nothing."""

import json
from pathlib import Path
from typing import Annotated

import typer

import pb_jax
from pb_jax.cli import printing
from pb_jax.cli.options import AsJson, Changes, Columns, Config, Threads, limit_cores, parsed_changes


def inspect(
    path: Annotated[Path, typer.Argument(help="A cloud, a folder of clouds, a prepared folder, a run or a config.")],
    columns: Columns = None,
    changes: Changes = None,
    as_json: AsJson = False,
    threads: Threads = None,
) -> None:
    """Describe clouds and propose settings, or show a model's settings and size."""
    limit_cores(threads)
    found = pb_jax.inspect(path, parsed_changes(changes), columns=columns)
    print(json.dumps(found) if as_json else printing.tree(found))


def gradcheck(config: Config = None, changes: Changes = None, threads: Threads = None) -> None:
    """Check the gradients of every op, loss and layer against finite differences."""
    limit_cores(threads)
    report = pb_jax.check_model(config, parsed_changes(changes))
    print(printing.gradients(report))
    raise typer.Exit(0 if report.passed else 1)
