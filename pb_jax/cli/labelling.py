"""The commands that write a run's labels."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import pb_jax
from pb_jax.cli.options import CLOUDS, Backbone, Overwrite, RunPath, Votes, with_backbone

_KEEP_HELP = (
    "Points with these codes keep them, as in 9,64-70. In LAS, so do those of classes that the model lacks, "
    "unless you give none."
)
_HEIGHTS_HELP = "For airborne: the metres above the ground at which vegetation becomes 4, and 5. Default: 0.5,2."
_EXTRAS_HELP = "Add fields for confidence, boundary, direction and, for airborne models, height above the ground."


def predict(
    run: RunPath,
    data: Annotated[list[Path], Argument(help=f"{CLOUDS}, or folders of them.")],
    # Not a Path, which would drop the slash that marks a folder.
    out: Annotated[str, Option(metavar="PATH", help="The file to write, or a folder, which also gets a summary.")],
    extras: Annotated[bool, Option("--extras", help=_EXTRAS_HELP)] = False,
    levels: Annotated[bool, Option("--levels", help="Add the class on each of Retro-FPN's levels.")] = False,
    probabilities: Annotated[bool, Option("--probabilities", help="Add the probability of each class.")] = False,
    field: Annotated[str | None, Option(metavar="NAME", help="Write the class to this new field instead.")] = None,
    keep_codes: Annotated[str | None, Option(metavar="CODE,...", help=_KEEP_HELP)] = None,
    vegetation_heights: Annotated[str | None, Option(metavar="M,M", help=_HEIGHTS_HELP)] = None,
    overwrite: Overwrite = False,
    context: Annotated[bool, Option(help="Let files that adjoin see each other's margins.")] = True,
    votes: Votes = 1,
    backbone: Backbone = None,
    **keywords: Any,
) -> None:
    """Write a copy of each cloud with every point labelled. The same command skips finished files."""
    keywords |= {"extras": extras, "levels": levels, "field": field, "keep_codes": keep_codes}
    keywords |= {"probabilities": probabilities, "vegetation_heights": vegetation_heights, "backbone": backbone}
    pb_jax.predict_files(run, data, out, votes=votes, context=context, overwrite=overwrite, **keywords)


def submit(
    run: RunPath,
    data: Annotated[Path, Argument(help="The prepared SensatUrban, ScanNet or SemanticKITTI folder.")],
    out: Annotated[Path, Option(help="The .zip file to write.")],
    votes: Votes = 1,
    backbone: Backbone = None,
    overwrite: Overwrite = False,
) -> None:
    """Write the submission for the test split of SensatUrban, ScanNet or SemanticKITTI."""
    pb_jax.submit(with_backbone(run, backbone), data, out, votes=votes, overwrite=overwrite)
