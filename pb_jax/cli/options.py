"""The options that several commands share, and what turns them into calls."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

import pb_jax

CLOUDS = "LAS, LAZ, PLY, PCD, E57, NPY, NPZ or text files"
Data = Annotated[list[Path], typer.Argument(help=f"{CLOUDS}, folders of them, or prepared folders.")]
Columns = Annotated[
    str | None,
    typer.Option(metavar="x,y,z,...", help="What each column of a text or NumPy file holds, as in x,y,z,label."),
]
RunPath = Annotated[Path, typer.Argument(help="A folder that `train` wrote.")]
Config = Annotated[Path | None, typer.Option(help="A Python file whose get_config() gives the settings.")]
Changes = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a setting. Repeatable.")]
Classes = Annotated[
    list[str] | None,
    typer.Option(
        "--class",
        metavar="NAME=CODE,...",
        help="A class and its codes, of which the first is written back. Repeatable; other codes are ignored. "
        "Default: each code present is a class.",
    ),
]
Votes = Annotated[int, typer.Option(min=1, help="Passes over the cloud; those after the first are augmented.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Threads = Annotated[int | None, typer.Option(min=1, help="Use at most this many of the host's cores.")]
_TEAM: dict[str, Any] = {"rich_help_panel": "Several processes (found unaided under Slurm's srun)"}
Coordinator = Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Where process 0 listens.", **_TEAM)]
Processes = Annotated[int | None, typer.Option(min=1, help="How many there are.", **_TEAM)]
ProcessId = Annotated[int | None, typer.Option(min=0, help="Which one this is, from 0.", **_TEAM)]


def limit_cores(threads: int | None) -> None:
    if threads:
        pb_jax.limit_threads(threads)


def join_processes(coordinator: str | None, processes: int | None, process_id: int | None) -> None:
    if coordinator or processes or process_id is not None or int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1:
        pb_jax.connect(coordinator, processes, process_id)


def parsed_changes(changes: list[str] | None) -> dict[str, Any]:
    from pb_jax.config.files import parse_assignments

    return parse_assignments(changes or [])
