"""Checks a GPU's results against the reference values, and measures it. Needs no network and no data.

    python benchmarks/device_check.py [--peer CHECKOUT]

Run it from a checkout, with the `dev` extra installed. `--platform cpu --points 8000` tries it without a GPU.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
import workloads
from against_authors import compare, speed_ups
from worker import worker

from pb_jax import write_cloud
from pb_jax.datasets import synthetic

REFERENCE_TESTS = ["tests/ops", "tests/models/test_kpconv.py", "tests/training/test_losses.py"]


def _python(*arguments: Any, **environment: str) -> int:
    command = [sys.executable, "-m", *map(str, arguments)]
    return subprocess.run(command, cwd=workloads.ROOT, env=os.environ | environment, stdout=sys.stderr).returncode


def _alone(workload: workloads.Workload, platform: str) -> dict[str, float]:
    with worker("ours", workload, platform) as ask:
        times = {f"{job}_ms": round(1e3 * min(ask(job) for _ in range(6)), 1) for job in ("train", "forward")}
        return times | {"peak_gb": round(ask("peak") / 1e9, 2)}


def _data_waits(crops: float, steps: int) -> dict[str, float]:
    """The share of time that `pb-jax train` waits for data: live on all cores, and from stored tensors on two."""
    options = ["--config", workloads.config("s3dis_kpconv"), "--set", f"batch.crops={crops}"]
    waits = {}
    with tempfile.TemporaryDirectory() as name:
        home = Path(name)
        for seed in range(4):
            write_cloud(home / "rooms" / f"{seed}.ply", synthetic.make_room(seed))
        _python("pb_jax", "prepare", home / "rooms", "--out", home / "prepared", "--batches", 32, *options)
        sources: dict[str, list] = {"live": [home / "rooms"], "stored": [home / "prepared", "--threads", 2]}
        for kind, data in sources.items():
            length = ["--steps", steps, "--set", f"train.log_every={max(steps // 5, 1)}"]
            if _python("pb_jax", "train", *data, "--out", home / kind, *length, *options):
                raise RuntimeError(f"training from {kind} batches failed")
            records = map(json.loads, (home / kind / "metrics.jsonl").read_text().splitlines())
            waits[kind] = float(np.median([record["data_wait"] for record in records][1:]))  # the first compiles
    return waits


def main(
    peer: Annotated[Path | None, typer.Option(exists=True, help="A clone of the authors' repository.")] = None,
    platform: Annotated[str, typer.Option(help="gpu or cpu.")] = "gpu",
    points: Annotated[int, typer.Option(min=1000, help="About this many in a batch.")] = 60_000,
) -> None:
    # Only child processes touch the device, one kind at a time, and none reserves all of its memory.
    os.environ |= {
        "JAX_PLATFORMS": "cuda,cpu" if platform == "gpu" else "cpu",
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    }
    os.environ.setdefault("CUDA_VISIBLE_DEVICES", "0")

    def report(key: str, value: Any) -> None:
        print(json.dumps({key: value}), flush=True)  # at once, in case a later part runs out of time

    matches = _python("pytest", "-q", *REFERENCE_TESTS, JAX_DEFAULT_MATMUL_PRECISION="highest") == 0
    report("matches_reference", matches)
    rooms = workloads.rooms(None)
    crops = round(6 * points / workloads.workload("s3dis_kpconv", rooms).batch.sizes[0], 1)
    workload = workloads.workload("s3dis_kpconv", rooms, {"batch.crops": crops})
    report("points", int(workload.batch.levels[0].mask.sum()))
    for precision in ("float32", "bfloat16"):
        settings = workload.settings.updated({"model.precision": precision})
        report(precision, _alone(workload._replace(settings=settings), platform))
    if peer:
        result = compare(workload, peer, 3, platform)
        report("against_authors", speed_ups({"indoor": result}) | result)
    report("data_wait", _data_waits(crops, 500 if platform == "gpu" else 10))
    raise typer.Exit(0 if matches else 1)


if __name__ == "__main__":
    typer.run(main)
