"""Compares variants of the default recipe at equal steps, over several seeds. The same command resumes.

    python benchmarks/accuracy.py COMPARISON... --out FOLDER [--tiles FOLDER] [--rooms CHECKOUT] [--jobs N]

docs/accuracy.md has the results and explains the tasks.
"""

import json
import multiprocessing
import os
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
import typer
from comparisons import COMPARISONS, TASKS, VARIANTS, Folders
from workloads import REAL_TILES

import pb_jax
from pb_jax.io import write_json

SCORES = {"miou": "mIoU", "miou_boundary": "mIoU@boundary", "b_iou": "B-IoU", "direction_error": "Direction error"}


class Job(NamedTuple):
    task: str
    variant: str
    seed: int
    steps: int

    @property
    def name(self) -> str:
        return f"{self.task}-{self.variant}-{self.steps}-{self.seed}"

    @property
    def file(self) -> str:
        return f"{self.name}.json"


def run_job(job: Job, folders: Folders, out: Path) -> None:
    task, changes, started = TASKS[job.task](folders), VARIANTS[job.variant], time.process_time()
    run = pb_jax.train(
        task.data, out / job.name, classes=task.classes, overrides=changes, steps=job.steps, seed=job.seed
    )
    results: dict[str, Any] = {"seconds": time.process_time() - started}
    for name, data in task.tests.items():
        scores = pb_jax.evaluate(run, data, radius=task.radius)
        results[name] = {"miou": scores["miou"], "iou": scores["iou"]} | scores["boundary"]
    write_json(out / job.file, results)


def _take_a_core(taken: Any) -> None:
    """Parallel jobs share one GPU, each with a core of its own."""
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    with taken.get_lock():
        cores = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, [cores[taken.value % len(cores)]])
        taken.value += 1


def _spread(values: list[float]) -> str:
    if len(values) < 2:
        return "".join(f"{value:.1f}" for value in values)
    return f"{np.mean(values):.1f} ± {np.std(values, ddof=1):.1f}"


def table(jobs: Sequence[Job], out: Path) -> str:
    """Mean ± standard deviation over the seeds, in Markdown."""
    results: dict[tuple[str, str, str], list[dict[str, Any]]] = {}
    for job in jobs:
        if (out / job.file).exists():
            tests = json.loads((out / job.file).read_text())
            seconds = tests.pop("seconds")
            for name, scores in tests.items():
                results.setdefault((job.task, name, job.variant), []).append(scores | {"seconds": seconds})
    lines = [
        "| Trained on | Tested on | Variant | Seeds | " + " | ".join(SCORES.values()) + " | CPU seconds |",
        "|---" * (len(SCORES) + 5) + "|",
    ]
    for key in sorted(results, key=lambda key: key[:2]):
        runs = results[key]
        columns = [[run[name] for run in runs if run.get(name) is not None] for name in SCORES]
        cells = list(map(_spread, columns))
        lines.append(f"| {' | '.join([*key, str(len(runs)), *cells])} | {np.mean([r['seconds'] for r in runs]):.0f} |")
    return "\n".join(lines)


def main(
    comparisons: Annotated[list[str], typer.Argument(help=f"Of {', '.join(COMPARISONS)}; or TASK:VARIANT.")],
    out: Annotated[Path, typer.Option(help="Holds each run, and a file of its results.")],
    tiles: Annotated[Path, typer.Option(help="Holds ign/ and ahn3/.")] = REAL_TILES.parents[1],
    rooms: Annotated[Path | None, typer.Option(help="A checkout of T0M0F/pointnet.")] = None,
    steps: Annotated[int, typer.Option(min=1)] = 1000,
    seeds: Annotated[int, typer.Option(min=1)] = 3,
    jobs: Annotated[int, typer.Option(min=0, help="Runs at a time, on one GPU. 0 only prints the table.")] = 1,
) -> None:
    known = COMPARISONS | {f"{task}:{variant}": [(task, variant)] for task in TASKS for variant in VARIANTS}
    if unknown := set(comparisons) - set(known):
        raise typer.BadParameter(f"{unknown.pop()} is not one of {', '.join(COMPARISONS)}, nor a TASK:VARIANT")
    pairs = dict.fromkeys(pair for name in comparisons for pair in known[name])
    if jobs and rooms is None and "rooms" in dict(pairs.keys()):
        raise typer.BadParameter("the rooms need --rooms")
    wanted = [Job(*pair, seed, steps) for seed in range(seeds) for pair in pairs]
    if jobs:
        context = multiprocessing.get_context("spawn")
        start = (_take_a_core, (context.Value("i"),)) if jobs > 1 else (None, ())
        with ProcessPoolExecutor(jobs, context, *start) as pool:
            missing = [job for job in wanted if not (out / job.file).exists()]
            for future in [pool.submit(run_job, job, Folders(tiles, rooms), out) for job in missing]:
                future.result()
    print(table(wanted, out))


if __name__ == "__main__":
    typer.run(main)
