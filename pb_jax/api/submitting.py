"""`submit`: the file that a data set's test server takes."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from pb_jax.api import inputs
from pb_jax.api.inputs import Data, Inputs, PathLike
from pb_jax.api.predicting import load, predicted_cells
from pb_jax.console import say
from pb_jax.data.scene import Scene
from pb_jax.data.store import UNLABELLED_GROUP
from pb_jax.datasets import sensaturban
from pb_jax.errors import InputError
from pb_jax.runs import Run


def submit(run: Run | PathLike, data: Data, out: PathLike, *, votes: int = 1) -> Path:
    """Writes the SensatUrban submission zip for the test blocks of the prepared folder `data`."""
    run, scenes = load(run), []
    if Path(out).suffix.lower() != ".zip":
        raise InputError(f"{out}: a submission is a .zip file")
    for prepared in Inputs.of(data).prepared:
        prepared.check_serves(run.settings)
        scenes += [scene for scene in prepared.scenes if scene.group == UNLABELLED_GROUP]
    if not scenes:
        raise InputError(f"{data}: holds no test blocks; name a folder made by data_prep/sensaturban.py")
    inputs.usable(scenes, run.settings)

    def chunks(scene: Scene) -> Iterator[np.ndarray]:
        codes = run.classes.written_codes[predicted_cells(run, scene, votes).labels]
        return (codes[raw["cell"]] for raw in scene.raw_chunks())

    sensaturban.write_submission(Path(out), ((scene.name, chunks(scene)) for scene in scenes))
    say(f"Wrote {out}")
    return Path(out)
