"""The options that several commands share."""

import functools
import inspect
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import pb_jax

CLOUDS = "LAS, LAZ, PLY, PCD, E57, NPY, NPZ or text files"
Data = Annotated[list[Path], Argument(help=f"{CLOUDS}, folders of them, or prepared folders.")]
RunPath = Annotated[
    Path, Argument(help="A folder that `train` wrote, a file that `export` did, or airborne for the installed model.")
]
Backbone = Annotated[
    str | None, Option(metavar="MODULE:NAME", help="The backbone of your own that the run was trained with.")
]
_NETWORK_HELP = "A built-in name, such as kpconv or pointnet2, or package.module:Name for one of your own."
Network = Annotated[str | None, Option("--backbone", metavar="NAME", help=_NETWORK_HELP)]
Config = Annotated[Path | None, Option(help="A Python file whose get_config() gives the settings.")]
Changes = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a setting. Repeatable.")]
_CLASS_HELP = (
    "A class and its codes, of which the first is written back. Repeatable; other codes are ignored. "
    "Default: each code present is a class, but for LAS's noise."
)
Classes = Annotated[list[str] | None, Option("--class", metavar="NAME=CODE,...", help=_CLASS_HELP)]
Votes = Annotated[int, Option(min=1, help="Passes over the cloud; those after the first are augmented.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Also replace files that you changed, protected or made.")]

_reading = functools.partial(Option, rich_help_panel="Reading clouds")
_joining = functools.partial(Option, rich_help_panel="Several processes (found unaided under Slurm's srun)")


def with_options(command: Callable[..., None], *groups: Callable[..., dict[str, Any] | None]) -> Callable[..., None]:
    """Return `command` with more options: the parameters of each of `groups`.

    The groups are called first, in order, and what they return is passed on to the command's `**keywords`.
    """
    signatures = {function: inspect.signature(function).parameters.values() for function in (command, *groups)}

    @functools.wraps(command)
    def run(**values: Any) -> None:
        for group in groups:
            values |= group(**{each.name: values.pop(each.name) for each in signatures[group]}) or {}
        command(**values)

    parameters = [each for own in signatures.values() for each in own if each.kind != each.VAR_KEYWORD]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return run


def common(
    threads: Annotated[int | None, Option(min=1, help="Use at most this many of the host's cores.")] = None,
    quiet: Annotated[bool, Option("--quiet", "-q", help="Print only results, warnings and errors.")] = False,
) -> None:
    """Apply the options of every command."""
    from pb_jax.system.status import set_quiet

    set_quiet(quiet)
    if threads:
        pb_jax.limit_threads(threads)


def reading(
    columns: Annotated[
        str | None, _reading(metavar="x,y,z,...", help="What each column of a text or NumPy file holds.")
    ] = None,
    up: Annotated[str | None, _reading(metavar="AXIS", help="The axis that points up, as in y or -z.")] = None,
    units: Annotated[
        str | None, _reading(metavar="XY[,Z]", help="m, cm, mm, ft or us-ft, in place of what the file states.")
    ] = None,
) -> dict[str, Any]:
    """Return the keywords of every function that reads clouds."""
    return {"columns": columns, "up": up, "units": units}


def distributed(
    coordinator: Annotated[str | None, _joining(metavar="HOST:PORT", help="Where process 0 listens.")] = None,
    processes: Annotated[int | None, _joining(min=1, help="How many there are.")] = None,
    process_id: Annotated[int | None, _joining(min=0, help="Which one this is, from 0.")] = None,
) -> None:
    """Connect to the other processes of a job, if there are any."""
    if coordinator or processes or process_id is not None or int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1:
        pb_jax.connect(coordinator, processes, process_id)


def timed() -> dict[str, Any]:
    """Return the time now, before JAX is imported, since a budget in minutes includes that."""
    return {"started": time.monotonic()}


def with_backbone(run: Path, backbone: str | None) -> Any:
    """Return the run as it was named, or loaded if it needs the user's backbone."""
    return run if backbone is None else pb_jax.load(run, backbone=backbone)


def parsed_changes(changes: list[str] | None) -> dict[str, Any]:
    """Return the values of `--set` by the names of their settings."""
    from pb_jax.config.files import parse_assignments

    return parse_assignments(changes or [])
