"""Checks a GPU's results against the reference values, and measures it. Needs no network.

    python benchmarks/device_check.py [--peer CHECKOUT] [--tile LAZ] [--rooms CHECKOUT]

Run it from a checkout, with the `dev` extra installed. `--platform cpu --points 8000` tries it without a GPU.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
import workloads
from airborne import write_copies
from rooms import real_rooms
from worker import worker

import pb_jax
from pb_jax.datasets import synthetic
from pb_jax.system.devices import COMPILER_OPTIONS

REFERENCE_TESTS = ["tests/models", "tests/ops", "tests/training/test_losses.py", "-k", "match or equal_dense"]
_JOBS = ("train_ms", "forward_ms")


def _python(*arguments: Any, **environment: str) -> int:
    command = [sys.executable, "-m", *map(str, arguments)]
    return subprocess.run(command, cwd=workloads.ROOT, env=os.environ | environment, stdout=sys.stderr).returncode


def _trainings(home: Path, crops: float) -> dict[str, list]:
    """Arguments of `pb-jax train`: the paper's KPConv and the default model, on all cores and on two."""
    options = ["--config", workloads.config("s3dis_kpconv"), "--set", f"batch.crops={crops}"]
    for seed in range(4):
        pb_jax.write_cloud(home / "rooms" / f"{seed}.ply", synthetic.make_room(seed))
    _python("pb_jax", "prepare", home / "rooms", "--out", home / "prepared", "--batches", 32, *options)
    return {
        "kpconv_all_cores": [home / "rooms", *options],
        "kpconv_stored_2_cores": [home / "prepared", *options, "--threads", 2],
        "default_all_cores": [home / "rooms"],
        "default_2_cores": [home / "rooms", "--threads", 2],
    }


def _train(arguments: list, out: Path, steps: int, log_every: int) -> list[dict[str, float]]:
    length = ["--steps", steps, "--set", f"train.log_every={log_every}"]
    if _python("pb_jax", "train", *arguments, "--out", out, *length):
        raise RuntimeError(f"training into {out} failed")
    return [json.loads(line) for line in (out / "metrics.jsonl").read_text().splitlines()]


def _pace(records: list[dict[str, float]]) -> dict[str, float]:
    """Without the first record, which holds the start, and the last, which holds a checkpoint."""
    first, last = records[0], records[-2]
    step_ms = 1e3 * (last["seconds"] - first["seconds"]) / (last["step"] - first["step"])
    return {"step_ms": round(step_ms, 1), "data_wait": float(np.mean([one["data_wait"] for one in records[1:-1]]))}


def _timed(ask: Callable[[str], Any]) -> dict[str, float]:
    times = {f"{job}_ms": round(1e3 * min(ask(job) for _ in range(10)), 1) for job in ("train", "forward")}
    return times | {"peak_gb": round(ask("peak") / 1e9, 2)}


def _labelling(tile: Path, home: Path, points: int) -> dict[str, float]:
    """Label copies of `tile` from LAZ to LAZ, start-up included. The first of two rounds compiles."""
    count = write_copies(tile, home / "in.laz", -(-points // len(pb_jax.read_cloud(tile))))
    for name in ("cold.laz", "warm.laz"):
        started = time.perf_counter()
        if _python("pb_jax", "predict", "airborne", home / "in.laz", "--out", home / name, "-q"):
            raise RuntimeError("labelling failed")
    return {"points": count, "million_a_second": round(count / (time.perf_counter() - started) / 1e6, 2)}


def _accuracy(name: str, checkout: Path, home: Path, steps: int) -> dict[str, float]:
    """Train the config `name` on the real rooms, with its schedule squeezed into `steps`, and score it."""
    training, validation = real_rooms(checkout)
    changes = {"data.holdout": (), "train.validations": 1}
    run = pb_jax.train(training, home / name, config=workloads.config(name), overrides=changes, steps=steps)
    scores = pb_jax.evaluate(run, validation, radius=0.1)
    return {"miou": scores["miou"], "miou_boundary": scores["boundary"]["miou_boundary"]}


def main(
    peer: Annotated[Path | None, typer.Option(exists=True, help="A clone of the authors' repository.")] = None,
    tile: Annotated[Path | None, typer.Option(exists=True, help="An airborne LAZ file, to time labelling.")] = None,
    rooms: Annotated[Path | None, typer.Option(exists=True, help="A checkout of T0M0F/pointnet, to train on.")] = None,
    room_steps: Annotated[int, typer.Option(min=1, help="The length of each of the two runs on those.")] = 5000,
    platform: Annotated[str, typer.Option(help="gpu or cpu.")] = "gpu",
    points: Annotated[int, typer.Option(min=1000, help="About this many in a batch.")] = 60_000,
) -> None:
    # Several processes share the device, so none may reserve all of its memory.
    os.environ |= {
        "JAX_PLATFORMS": "cuda,cpu" if platform == "gpu" else "cpu",
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    }
    os.environ.setdefault("CUDA_VISIBLE_DEVICES", "0")

    def report(key: str, value: Any) -> None:
        print(json.dumps({key: value}), flush=True)  # at once, in case a later part runs out of time

    with ExitStack() as stack:
        home, pool = Path(stack.enter_context(tempfile.TemporaryDirectory())), ThreadPoolExecutor(8)
        flags = " ".join(f"--{name}={str(value).lower()}" for name, value in COMPILER_OPTIONS.items())
        exact = {"JAX_DEFAULT_MATMUL_PRECISION": "highest", "XLA_FLAGS": flags}
        tests = pool.submit(_python, "pytest", "-q", "-n", 3, *REFERENCE_TESTS, **exact)
        generated = workloads.rooms(None)
        crops = round(6 * points / workloads.workload("s3dis_kpconv", generated).batch.sizes[0], 1)
        workload = workloads.workload("s3dis_kpconv", generated, {"batch.crops": crops})
        report("points", int(workload.batch.levels[0].mask.sum()))
        sides = {}
        for precision in ("float32", "bfloat16"):
            own = workload._replace(settings=workload.settings.updated({"model.precision": precision}))
            sides[precision] = stack.enter_context(worker("ours", own, platform))
        if peer:
            sides["authors"] = stack.enter_context(worker("authors", workload, platform, peer.resolve(), False))

        # Compiling takes far longer than measuring, so all of it happens at once, and the measuring in turn.
        warming: list[Future] = [pool.submit(_timed, ask) for ask in sides.values()]
        trainings, log_every = _trainings(home, crops), 100 if platform == "gpu" else 2
        warming += [pool.submit(_train, own, home / f"warm-{kind}", 1, log_every) for kind, own in trainings.items()]
        for job in warming:
            job.result()
        report("matches_reference", tests.result() == 0)
        times = {name: _timed(ask) for name, ask in sides.items()}
        for name, own_times in times.items():
            report(name, own_times)
        if peer:
            report("speed_up", {job: round(times["authors"][job] / times["float32"][job], 1) for job in _JOBS})
        for kind, arguments in trainings.items():
            report(kind, _pace(_train(arguments, home / kind, 6 * log_every, log_every)))
        if tile:
            report("labelling", _labelling(tile, home, 1000 * points))
        if rooms:
            for name in ("s3dis_kpconv", "s3dis_kpconv_baseline"):
                report(name, _accuracy(name, rooms, home, room_steps))
    raise typer.Exit(tests.result())


if __name__ == "__main__":
    typer.run(main)
