"""The commands that draw."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import pb_jax
from pb_jax.cli.options import Backbone, Votes, with_backbone


def view(
    cloud: Annotated[Path, Argument(help="A cloud: raw, labelled, or written by `predict`.")],
    out: Annotated[Path, Option(help="The .html page or .png picture to write.")] = Path("view.html"),
    run: Annotated[Path | None, Option(help="Label the cloud with this run, and use its class names.")] = None,
    truth: Annotated[Path | None, Option(help="The same points with their true classes.")] = None,
    field: Annotated[str | None, Option(metavar="NAME", help="The field that `predict --field` wrote.")] = None,
    classes: Annotated[
        list[str] | None, Option("--class", metavar="NAME=CODE,...", help="Name a class, without a run. Repeatable.")
    ] = None,
    layers: Annotated[str | None, Option(metavar="NAME,...", help="Draw only these, as in truth,errors.")] = None,
    max_points: Annotated[int, Option(min=1, help="Draw a random sample of a larger cloud.")] = 300_000,
    cutaway: Annotated[bool, Option("--cutaway", help="Remove a room's ceiling.")] = False,
    title: Annotated[str | None, Option(help="Default: the file's name.")] = None,
    backbone: Backbone = None,
    **keywords: Any,
) -> None:
    """Draw a cloud with its classes, errors and boundaries, as one web page or a picture."""
    keywords |= {"layers": layers, "max_points": max_points, "cutaway": cutaway, "title": title}
    pb_jax.view(
        cloud, out, run=run and with_backbone(run, backbone), truth=truth, field=field, classes=classes, **keywords
    )


def report(
    runs: Annotated[list[Path], Argument(help="Folders that `train` wrote.")],
    out: Annotated[Path, Option(help="The .html page, .png picture or .csv table to write.")] = Path("report.html"),
    data: Annotated[
        list[Path] | None, Option(help="Labelled data to score each run on. Repeatable. Default: its logged scores.")
    ] = None,
    votes: Votes = 1,
    backbone: Backbone = None,
    **keywords: Any,
) -> None:
    """Draw the curves and scores of runs, side by side."""
    pb_jax.report([with_backbone(run, backbone) for run in runs], out, data=data or None, votes=votes, **keywords)
