"""Compares variants of the default recipe at equal steps, over several seeds. The same command resumes.

    python benchmarks/accuracy.py COMPARISON... --out FOLDER [--tiles FOLDER] [--jobs N]

docs/accuracy.md has the results and explains the tasks.
"""

import json
import multiprocessing
import os
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
import typer
from comparisons import COMPARISONS, VARIANTS, Test, tasks
from workloads import REAL_TILES

import pb_jax
from pb_jax.data.classes import class_entries
from pb_jax.evaluation import metrics
from pb_jax.io import write_json

SCORES = {"miou": "mIoU", "miou_boundary": "mIoU@boundary", "b_iou": "B-IoU"}


class Job(NamedTuple):
    task: str
    variant: str
    seed: int
    steps: int

    @property
    def file(self) -> str:
        return f"{self.task}-{self.variant}-{self.steps}-{self.seed}.json"


def _scores(run: pb_jax.Run, test: Test) -> dict[str, Any]:
    if test.classes:
        run = replace(run, experiment=run.experiment.updated({"data.classes": class_entries(test.classes)}))
    result = pb_jax.evaluate(run, test.data)
    if test.merged is None:
        return {"miou": result["miou"], "iou": list(result["iou"].values())} | result["boundary"]
    # Predicted boundaries between merged classes would count in B-IoU, so it is left out.
    merge = np.eye(max(test.merged) + 1)[list(test.merged)]
    scores = metrics.class_scores(merge.T @ np.array(result["confusion"]) @ merge)
    near = metrics.boundary_scores(merge.T @ np.array(result["counts"]["near"]) @ merge)[0]
    return {"miou": 100 * scores.miou, "iou": (100 * scores.iou).tolist(), "miou_boundary": 100 * near}


def run_job(job: Job, tiles: Path, out: Path) -> None:
    task, changes = tasks(tiles)[job.task], dict(VARIANTS[job.variant])
    with tempfile.TemporaryDirectory() as folder, changes.pop("patch", nullcontext)() as more:
        started = time.monotonic()
        run = pb_jax.train(
            task.data, folder, classes=task.classes, overrides=changes, steps=job.steps, seed=job.seed, **(more or {})
        )
        seconds = time.monotonic() - started
        write_json(
            out / job.file, {"seconds": seconds} | {name: _scores(run, test) for name, test in task.tests.items()}
        )


def _take_a_core(taken: Any) -> None:
    """Parallel jobs share one GPU, each with a core of its own."""
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    with taken.get_lock():
        cores = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, [cores[taken.value % len(cores)]])
        taken.value += 1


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
        "| Trained on | Tested on | Variant | Seeds | " + " | ".join(SCORES.values()) + " | Seconds |",
        "|---" * 8 + "|",
    ]
    for key in sorted(results, key=lambda key: key[:2]):
        runs = results[key]
        columns = [[run[name] for run in runs if run.get(name) is not None] for name in SCORES]
        cells = [f"{np.mean(own):.1f} ± {np.std(own, ddof=len(own) > 1):.1f}" if own else "" for own in columns]
        lines.append(f"| {' | '.join([*key, str(len(runs)), *cells])} | {np.mean([r['seconds'] for r in runs]):.0f} |")
    return "\n".join(lines)


def main(
    comparisons: Annotated[list[str], typer.Argument(help=f"Of {', '.join(COMPARISONS)}.")],
    out: Annotated[Path, typer.Option(help="Holds one result file for each finished run.")],
    tiles: Annotated[Path, typer.Option(help="Holds ign/ and ahn3/.")] = REAL_TILES.parents[1],
    steps: Annotated[int, typer.Option(min=1)] = 1000,
    seeds: Annotated[int, typer.Option(min=1)] = 3,
    jobs: Annotated[int, typer.Option(min=0, help="Runs at a time, on one GPU. 0 only prints the table.")] = 1,
) -> None:
    if unknown := set(comparisons) - set(COMPARISONS):
        raise typer.BadParameter(f"{unknown.pop()} is not one of {', '.join(COMPARISONS)}")
    pairs = dict.fromkeys(pair for name in comparisons for pair in COMPARISONS[name])
    wanted = [Job(*pair, seed, steps) for seed in range(seeds) for pair in pairs]
    if jobs:
        context = multiprocessing.get_context("spawn")
        start = (_take_a_core, (context.Value("i"),)) if jobs > 1 else (None, ())
        with ProcessPoolExecutor(jobs, context, *start) as pool:
            missing = [job for job in wanted if not (out / job.file).exists()]
            for future in [pool.submit(run_job, job, tiles, out) for job in missing]:
                future.result()
    print(table(wanted, out))


if __name__ == "__main__":
    typer.run(main)
