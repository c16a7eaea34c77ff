"""The commands that make a run, or the data for one."""

import time
from pathlib import Path
from typing import Annotated

import typer

import pb_jax
from pb_jax.cli import printing
from pb_jax.cli.options import (
    Changes,
    Classes,
    Columns,
    Config,
    Coordinator,
    Data,
    Processes,
    ProcessId,
    Threads,
    join_processes,
    limit_cores,
    parsed_changes,
)
from pb_jax.errors import InputError


def train(
    data: Data,
    out: Annotated[Path, typer.Option(help="The run folder. The same command resumes it.")],
    val: Annotated[list[Path] | None, typer.Option(help="Labelled data to validate on. Repeatable.")] = None,
    classes: Classes = None,
    columns: Columns = None,
    backbone: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="kpconv (the default), kpconv_deform, pointnet2, point_transformer, ptv2 or minkunet."
        ),
    ] = None,
    init_from: Annotated[
        Path | None, typer.Option(metavar="RUN", help="Start from this run's weights, even with other classes.")
    ] = None,
    config: Config = None,
    changes: Changes = None,
    steps: Annotated[int | None, typer.Option(help="Steps to train. Default: 3000, without --minutes.")] = None,
    minutes: Annotated[float | None, typer.Option(help="A wall-clock budget that the schedule is fitted to.")] = None,
    seed: Annotated[int | None, typer.Option(help="Default: 0.")] = None,
    checkpoint_every: Annotated[int | None, typer.Option(metavar="STEPS", help="Default: 1000.")] = None,
    threads: Threads = None,
    coordinator: Coordinator = None,
    processes: Processes = None,
    process_id: ProcessId = None,
) -> None:
    """Train a model on labelled clouds."""
    started = time.monotonic()  # before JAX is imported, which the budget includes
    limit_cores(threads)
    join_processes(coordinator, processes, process_id)
    overrides = parsed_changes(changes)
    if backbone is not None and overrides.setdefault("model.backbone", backbone) != backbone:
        raise InputError(f"--backbone {backbone} contradicts --set model.backbone={overrides['model.backbone']}")
    pb_jax.train(
        data,
        out,
        val=val or None,
        classes=classes,
        columns=columns,
        init_from=init_from,
        config=config,
        overrides=overrides,
        steps=steps,
        minutes=minutes,
        seed=seed,
        checkpoint_every=checkpoint_every,
        started=started,
    )


def prepare(
    data: Annotated[list[Path], typer.Argument(help="Labelled files or folders, or a data set's download.")],
    out: Annotated[Path, typer.Option(help="The prepared folder. The same command finishes an interrupted one.")],
    dataset: Annotated[
        str | None, typer.Option(help="Read DATA as s3dis, sensaturban, scannet or semantickitti.")
    ] = None,
    classes: Classes = None,
    columns: Columns = None,
    config: Config = None,
    changes: Changes = None,
    batches: Annotated[int, typer.Option(min=0, help="Also store this many padded training batches.")] = 0,
    threads: Threads = None,
    coordinator: Coordinator = None,
    processes: Processes = None,
    process_id: ProcessId = None,
) -> None:
    """Subsample clouds and compute normals and targets ahead of training."""
    limit_cores(threads)
    join_processes(coordinator, processes, process_id)
    pb_jax.prepare(
        data,
        out,
        dataset=dataset,
        config=config,
        classes=classes,
        columns=columns,
        overrides=parsed_changes(changes),
        batches=batches,
    )


def demo(
    out: Annotated[Path, typer.Option(help="Where the cloud, the run and the picture go.")] = Path("runs/demo"),
    minutes: Annotated[float, typer.Option(help="Training time.")] = 2.0,
    real: Annotated[bool, typer.Option("--real", help="Use six open LiDAR tiles from IGN, downloaded once.")] = False,
    threads: Threads = None,
) -> None:
    """Train on generated rooms, label an unseen one and draw it. Works offline, unless --real."""
    limit_cores(threads)
    scores = pb_jax.demo(out, minutes, real=real)
    synthetic = "Scores on a SYNTHETIC room, which say nothing of accuracy on real scans:"
    print("Scores on tiles that border the training tiles, so on the optimistic side:" if real else synthetic)
    print(printing.scores(scores))
