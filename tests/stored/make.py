"""Makes the folders that later releases must open: python -m tests.stored.make

They go to tests/stored/<version>/. Those of a version that has been released are never made again.
"""

import os
import shutil
import tempfile
from importlib.metadata import version
from pathlib import Path
from unittest import mock

import numpy as np

import pb_jax
from pb_jax.api import training
from pb_jax.runs import RunFolder
from tests.helpers import CLASSES, TINY, village

STEPS, KEPT_STEP = 120, 117  # a few steps are left to resume
MAX_BYTES = 300_000
CHANGES = TINY | {"model.width": 4, "batch.crops": 1, "data.grid": 0.8, "train.log_every": 1}


def make(home: Path) -> None:
    pb_jax.write_cloud(home / "cloud.ply", village(points=400, side=10.0))
    cloud = pb_jax.read_cloud(home / "cloud.ply")  # as an array, because a file's path would be stored
    pb_jax.prepare(cloud, home / "prepared", classes=CLASSES, overrides=CHANGES, batches=2)
    with mock.patch.object(training, "run_training", wraps=training.run_training) as loop:
        pb_jax.train(home / "prepared", home / "run", steps=STEPS, checkpoint_every=KEPT_STEP)
    assert loop.call_args.args[2].stored, "the run must train on the stored batches"

    # What a kill just before the last save would have left, and what the unbroken run went on to do.
    folder = RunFolder(home / "run")
    losses = [record["loss"] for record in folder.metrics.records() if record["step"] > KEPT_STEP]
    shutil.rmtree(folder.checkpoints.path / str(STEPS))
    lines = folder.metrics.path.read_text().splitlines(keepends=True)
    folder.metrics.path.write_text("".join(lines[KEPT_STEP - 2 :]))  # the earlier ones only take room
    prediction = pb_jax.predict(home / "run", cloud)
    assert len(set(prediction.labels)) > 1, "labels of one class would prove little"
    np.savez(home / "expected.npz", labels=prediction.labels, confidence=prediction.confidence, losses=losses)


def tidy(home: Path) -> None:
    """Removes what belongs to this machine."""
    for lock in list(home.rglob("*.lock")):
        lock.unlink()
    for note in home.rglob("commit_success.txt"):  # Orbax writes the checkpoint's path into it
        note.write_text("")
    files = [path for path in home.rglob("*") if path.is_file()]
    assert not [path for path in files if os.fsencode(home.parent) in path.read_bytes()]
    size = sum(path.stat().st_size for path in files)
    assert size < MAX_BYTES, size
    print(f"{len(files)} files, {size:,} bytes")


def main() -> None:
    target = Path(__file__).parent / version("pb-jax")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["PB_JAX_CACHE"] = str(Path(scratch) / "cache")
        make(home := Path(scratch).resolve() / "stored")
        tidy(home)
        shutil.rmtree(target, ignore_errors=True)
        shutil.copytree(home, target)


if __name__ == "__main__":
    main()
