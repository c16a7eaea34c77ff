"""The commands that draw."""

from pathlib import Path
from typing import Annotated

import typer

import pb_jax
from pb_jax.cli.options import Columns, Threads, Votes, limit_cores

Out = Annotated[Path, typer.Option(help="The .html page or .png picture to write.")]


def view(
    cloud: Annotated[Path, typer.Argument(help="A cloud: raw, labelled, or written by `predict`.")],
    out: Out = Path("view.html"),
    run: Annotated[Path | None, typer.Option(help="Label the cloud with this run, and use its class names.")] = None,
    truth: Annotated[Path | None, typer.Option(help="The same points with their true classes.")] = None,
    field: Annotated[
        str | None, typer.Option(metavar="NAME", help="The field that holds the prediction, as in `predict --field`.")
    ] = None,
    classes: Annotated[
        list[str] | None,
        typer.Option("--class", metavar="NAME=CODE,...", help="Name a class, without a run. Repeatable."),
    ] = None,
    columns: Columns = None,
    layers: Annotated[
        str | None, typer.Option(metavar="NAME,...", help="Draw only these, as in truth,prediction,errors.")
    ] = None,
    max_points: Annotated[int, typer.Option(min=1, help="Draw a random sample of a larger cloud.")] = 300_000,
    cutaway: Annotated[bool, typer.Option("--cutaway", help="Remove a room's ceiling.")] = False,
    title: Annotated[str | None, typer.Option(help="Default: the file's name.")] = None,
    threads: Threads = None,
) -> None:
    """Draw a cloud with its classes, errors and boundaries, as one web page or a picture."""
    limit_cores(threads)
    pb_jax.view(
        cloud,
        out,
        run=run,
        truth=truth,
        field=field,
        classes=classes,
        columns=columns,
        layers=layers,
        max_points=max_points,
        cutaway=cutaway,
        title=title,
    )


def report(
    runs: Annotated[list[Path], typer.Argument(help="Folders that `train` wrote.")],
    out: Out = Path("report.html"),
    data: Annotated[
        list[Path] | None,
        typer.Option(help="Labelled data to score each run on. Repeatable. Default: the scores that it logged."),
    ] = None,
    columns: Columns = None,
    votes: Votes = 1,
    threads: Threads = None,
) -> None:
    """Draw the curves and scores of runs, side by side."""
    limit_cores(threads)
    pb_jax.report(runs, out, data=data or None, votes=votes, columns=columns)
