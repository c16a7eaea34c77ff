"""Kills a training run again and again, and checks that it ends bit for bit where an unbroken one does.

python benchmarks/kills.py [--kills 20] [--seed 0]

The model is tiny, and the unbroken run warms the compilation cache. Runs on the CPU. Needs Linux or macOS.
"""

import argparse
import math
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np

import pb_jax
from pb_jax.datasets import synthetic
from pb_jax.runs import RunFolder

STEPS_PER_KILL, CHECKPOINT_EVERY, VALIDATE_EVERY = 30, 5, 15
SETTINGS = ("model.width=8", "model.levels=2", "batch.crops=1", "data.grid=0.2", "crop.radius=1.5")
START_SECONDS = 10
SAVING = "checkpoints/*tmp*"


def start(home: Path, name: str, steps: int) -> subprocess.Popen:
    line = [sys.executable, "-m", "pb_jax", "train", "train.ply", "--val", "val.ply", "--out", name]
    line += ["--steps", str(steps), "--checkpoint-every", str(CHECKPOINT_EVERY)]
    line += ["--set", f"train.validations={steps // VALIDATE_EVERY}"]
    line += [part for setting in SETTINGS for part in ("--set", setting)]
    with (home / f"{name}.log").open("a") as log:
        return subprocess.Popen(line, cwd=home, env=os.environ | {"PB_JAX_CACHE": str(home / "cache")}, stderr=log)


def wait_for(condition: Callable[[], bool], process: subprocess.Popen) -> None:
    while not condition() and process.poll() is None:
        time.sleep(0.002)


def kill_once(home: Path, steps: int, after: int, rng: random.Random) -> str:
    """Starts the run and kills it: while it starts, or past the step `after`, at any moment or within a save."""
    folder, aim = RunFolder(home / "killed"), rng.choices(["start", "anywhere", "save"], [1, 3, 2])[0]

    def newest() -> int:
        return max(folder.steps(), default=0)

    def next_checkpoint(past: int, seconds: float = math.inf) -> float:
        """Waits for it, or for at most `seconds`, and says how long that took."""
        since = time.monotonic()
        wait_for(lambda: newest() > past or time.monotonic() - since > seconds, process)
        return time.monotonic() - since

    process = start(home, "killed", steps)
    if aim == "start":
        next_checkpoint(newest(), rng.uniform(0, START_SECONDS))
    else:
        next_checkpoint(max(newest(), after))
        interval = next_checkpoint(newest())
        if aim == "save":
            wait_for(lambda: any(folder.path.glob(SAVING)), process)
        time.sleep(rng.uniform(0, interval / 2 if aim == "save" else 2 * interval))
    if process.poll() is not None:
        raise SystemExit(f"the run ended before it was killed:\n{(home / 'killed.log').read_text()}")
    process.kill()
    process.wait()
    return f"checkpoints {folder.steps()}" + ", and an unfinished save" * any(folder.path.glob(SAVING))


def finish(home: Path, name: str, steps: int) -> tuple[list[bytes], list[dict]]:
    """The bytes of the final weights and optimizer state, and all that was logged except times."""
    if start(home, name, steps).wait():
        raise SystemExit((home / f"{name}.log").read_text())
    folder = RunFolder(home / name)
    state = folder.checkpoints.restore(steps, {"variables": None, "optimizer": None})
    records = [record | {"seconds": 0, "data_wait": 0} for record in folder.metrics.records()]
    return [np.asarray(array).tobytes() for array in jax.tree.leaves(state)], records


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    os.environ["JAX_PLATFORMS"] = "cpu"
    steps, rng = STEPS_PER_KILL * arguments.kills, random.Random(arguments.seed)
    with tempfile.TemporaryDirectory() as scratch:
        home = Path(scratch)
        for seed, name in enumerate(["train.ply", "val.ply"]):
            pb_jax.write_cloud(home / name, synthetic.make_room(seed, spacing=0.1))
        expected = finish(home, "unbroken", steps)
        for number in range(1, arguments.kills + 1):
            print(f"kill {number} left {kill_once(home, steps, (number - 2) * STEPS_PER_KILL, rng)}", flush=True)
        found = finish(home, "killed", steps)
        files = [sorted(path.name for path in (home / name).glob("*/[0-9]*")) for name in ("unbroken", "killed")]
        checks = {
            f"all {len(found[0])} arrays of the weights and the optimizer": found[0] == expected[0],
            f"all {len(found[1])} logged records": found[1] == expected[1],
            "the checkpoints that are left": files[0] == files[1] and not any(home.glob("killed/.partial-*")),
        }
    for name, same in checks.items():
        print(f"{name}: {'the same' if same else 'DIFFERENT'}")
    sys.exit(not all(checks.values()))


if __name__ == "__main__":
    main()
