"""The commands that make a run, or the data for one."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import pb_jax
from pb_jax.cli import printing
from pb_jax.cli.options import Backbone, Changes, Classes, Config, Data, Network, RunPath, parsed_changes


def train(
    data: Data,
    out: Annotated[Path, Option(help="The run folder. The same command resumes it.")],
    val: Annotated[list[Path] | None, Option(help="Labelled data to validate on. Repeatable.")] = None,
    classes: Classes = None,
    backbone: Network = None,
    init_from: Annotated[
        Path | None, Option(metavar="RUN", help="Start from this run's weights, even with other classes.")
    ] = None,
    config: Config = None,
    changes: Changes = None,
    steps: Annotated[int | None, Option(help="Steps to train. Default: 3000, without --minutes.")] = None,
    minutes: Annotated[float | None, Option(help="A wall-clock budget that the schedule is fitted to.")] = None,
    seed: Annotated[int | None, Option(help="Default: 0.")] = None,
    checkpoint_every: Annotated[int | None, Option(metavar="STEPS", help="Default: 1000.")] = None,
    **keywords: Any,
) -> None:
    """Train a model on labelled clouds."""
    keywords |= {"steps": steps, "minutes": minutes, "seed": seed, "checkpoint_every": checkpoint_every}
    keywords |= {"init_from": init_from, "config": config, "overrides": parsed_changes(changes), "backbone": backbone}
    pb_jax.train(data, out, val=val or None, classes=classes, **keywords)


def export(
    run: RunPath,
    out: Annotated[Path, Option(help="The file to write, such as town.pbjax.")],
    backbone: Backbone = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an earlier exported model.")] = False,
) -> None:
    """Write a model as one small file, which predict, evaluate and --init-from take in place of the run."""
    pb_jax.export(run, out, backbone=backbone, overwrite=overwrite)


def prepare(
    data: Annotated[list[Path], Argument(help="Labelled files or folders, or a data set's download.")],
    out: Annotated[Path, Option(help="The prepared folder. The same command finishes an interrupted one.")],
    dataset: Annotated[str | None, Option(help="Read DATA as s3dis, sensaturban, scannet or semantickitti.")] = None,
    classes: Classes = None,
    config: Config = None,
    changes: Changes = None,
    batches: Annotated[int, Option(min=0, help="Also store this many padded training batches.")] = 0,
    **keywords: Any,
) -> None:
    """Subsample clouds and compute normals and targets ahead of training."""
    keywords |= {"config": config, "overrides": parsed_changes(changes)}
    pb_jax.prepare(data, out, dataset=dataset, classes=classes, batches=batches, **keywords)


def demo(
    out: Annotated[Path, Option(help="Where the cloud, the run and the picture go.")] = Path("runs/demo"),
    minutes: Annotated[float, Option(help="Training time.")] = 2.0,
    real: Annotated[bool, Option("--real", help="Use six open LiDAR tiles from IGN, downloaded once.")] = False,
) -> None:
    """Train on generated rooms, label an unseen one and draw it. Works offline, unless --real."""
    scores = pb_jax.demo(out, minutes, real=real)
    synthetic = "Scores on a SYNTHETIC room, which say nothing of accuracy on real scans:"
    print("Scores on tiles that border the training tiles, so on the optimistic side:" if real else synthetic)
    print(printing.scores(scores))
