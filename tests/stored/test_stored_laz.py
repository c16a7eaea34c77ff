"""A run that release 0.1.0 trained from LAZ files, which it knows by their bytes, still resumes.

0.1.0-laz holds `village(seed, points=400, side=10.0)` for the seeds 0 and 1, and a run of 5 steps
whose last checkpoint was removed. It used augmentation that is gone, so its later losses cannot be those of 0.1.0.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest

import pb_jax
from pb_jax.runs import RunFolder
from tests.helpers import CLASSES, village

# Spelled out, since they must stay those that the run was started with.
CHANGES = {"model.width": 4, "model.levels": 2, "batch.neighbors": (8, 8), "batch.crops": 1, "data.grid": 0.8}


@pytest.fixture
def home(tmp_path):
    return shutil.copytree(Path(__file__).parent / "0.1.0-laz", tmp_path / "stored")


def train(home):
    return pb_jax.train(home / "tiles", home / "run", classes=CLASSES, overrides=CHANGES, steps=5)


def test_the_run_resumes_from_its_files_without_the_retired_augmentation(home, quick_compile, capsys):
    assert train(home).step == 5
    messages = capsys.readouterr().err
    assert "Resuming from step 3" in messages and "no longer has augment.lower, augment.pitch" in messages
    losses = [record["loss"] for record in RunFolder(home / "run").metrics.records() if record["step"] > 3]
    assert len(losses) == 1 and np.isfinite(losses).all()


def test_the_run_refuses_other_files(home):
    (home / "tiles/1.laz").unlink()
    pb_jax.write_cloud(home / "tiles/1.laz", village(2, points=400, side=10.0))
    with pytest.raises(pb_jax.InputError, match=r"holds another run \([^;]*training data"):
        train(home)
