"""Each command parses its options, calls one function of `pb_jax` and prints the result."""

import json
import os
import time
from pathlib import Path
from typing import Annotated, Any

import typer

import pb_jax
from pb_jax.cli import printing
from pb_jax.errors import InputError

app = typer.Typer(
    help="Label every point of a 3D point cloud, with sharp object boundaries.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

_CLOUDS = "LAS, LAZ, PLY, PCD, E57, NPY, NPZ or text files"
Data = Annotated[list[Path], typer.Argument(help=f"{_CLOUDS}, folders of them, or prepared folders.")]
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
ResultFile = Annotated[Path | None, typer.Option(help="Also write the result to this .json file.")]
Threads = Annotated[int | None, typer.Option(min=1, help="Use at most this many of the host's cores.")]
_TEAM: dict[str, Any] = {"rich_help_panel": "Several processes (found unaided under Slurm's srun)"}
Coordinator = Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Where process 0 listens.", **_TEAM)]
Processes = Annotated[int | None, typer.Option(min=1, help="How many there are.", **_TEAM)]
ProcessId = Annotated[int | None, typer.Option(min=0, help="Which one this is, from 0.", **_TEAM)]


def limit_cores(threads: int | None) -> None:
    if threads:
        pb_jax.limit_threads(threads)


def _join(coordinator: str | None, processes: int | None, process_id: int | None) -> None:
    if coordinator or processes or process_id is not None or int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1:
        pb_jax.connect(coordinator, processes, process_id)


def _overrides(changes: list[str] | None) -> dict[str, Any]:
    from pb_jax.config import parse_assignments

    return parse_assignments(changes or [])


def _codes(text: str | None) -> list[int]:
    try:
        return [int(code) for code in (text or "").split(",") if code.strip()]
    except ValueError:
        raise InputError(f"--keep-codes takes whole numbers, as in 7,18, not {text!r}") from None


def _check_result_file(out: Path | None) -> None:
    if out and out.suffix.lower() != ".json":
        raise InputError(f"{out}: a result file ends in .json")


def _show_scores(scores: dict[str, Any], as_json: bool, out: Path | None) -> None:
    from pb_jax.data.store import write_json

    if out:
        write_json(out, scores)
    print(json.dumps(scores) if as_json else printing.scores(scores))


@app.command()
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
    _join(coordinator, processes, process_id)
    overrides = _overrides(changes)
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


@app.command()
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


@app.command()
def predict(
    run: RunPath,
    data: Annotated[list[Path], typer.Argument(help=f"{_CLOUDS}, or folders of them.")],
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
    _join(coordinator, processes, process_id)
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


@app.command()
def inspect(
    path: Annotated[Path, typer.Argument(help="A cloud, a folder of clouds, a prepared folder, a run or a config.")],
    columns: Columns = None,
    changes: Changes = None,
    as_json: AsJson = False,
    threads: Threads = None,
) -> None:
    """Describe clouds and propose settings, or show a model's settings and size."""
    limit_cores(threads)
    found = pb_jax.inspect(path, _overrides(changes), columns=columns)
    print(json.dumps(found) if as_json else printing.tree(found))


@app.command()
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


@app.command()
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
    _join(coordinator, processes, process_id)
    pb_jax.prepare(
        data,
        out,
        dataset=dataset,
        config=config,
        classes=classes,
        columns=columns,
        overrides=_overrides(changes),
        batches=batches,
    )


@app.command()
def pool(
    results: Annotated[list[Path], typer.Argument(help="Files from `evaluate --out`, one per fold.")],
    as_json: AsJson = False,
    out: ResultFile = None,
) -> None:
    """Score several folds as one, as S3DIS's 6-fold protocol does."""
    _check_result_file(out)
    loaded = []
    for path in results:
        try:
            loaded.append(json.loads(path.read_bytes()))
            loaded[-1]["protocol"]["split"]
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{path}: not a result of pb-jax evaluate") from error
    _show_scores(pb_jax.pool(loaded), as_json, out)


@app.command()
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


@app.command()
def gradcheck(config: Config = None, changes: Changes = None, threads: Threads = None) -> None:
    """Check the gradients of every op, loss and layer against finite differences."""
    limit_cores(threads)
    report = pb_jax.check_model(config, _overrides(changes))
    print(printing.gradients(report))
    raise typer.Exit(0 if report.passed else 1)
