"""Measures whether the host would keep a GPU busy. It needs none, since a sleep stands in for the device's step.

python benchmarks/feeding.py FOLDER [--step-ms 10] [--reuse N]
"""

import json
import tempfile
import time
from pathlib import Path
from typing import Annotated, Any
from unittest import mock

import jax
import numpy as np
import typer

import pb_jax
from pb_jax.runs import RunFolder
from pb_jax.system import devices
from pb_jax.training import dispatch
from pb_jax.training.step import loss_names


def main(
    data: Annotated[Path, typer.Argument(exists=True, help="Labelled clouds.")],
    step_ms: Annotated[float, typer.Option(help="How long the device takes for a step.")] = 10,
    steps: Annotated[int, typer.Option(min=200)] = 1000,
    reuse: Annotated[int | None, typer.Option(help="Default: what training would choose for a GPU.")] = None,
) -> None:
    sent: list[int] = []  # the bytes of each transfer, in either direction

    def asleep(state: Any, buffers: list, table: np.ndarray, layout: Any, experiment: Any, turn: bool) -> tuple:
        time.sleep(len(table) * step_ms / 1e3)
        losses = np.zeros((len(table), len(loss_names(experiment))), np.float32)
        sent.extend([table.nbytes, losses.nbytes])
        return state, losses

    def counted(buffers: Any, split: Any = devices.split) -> Any:
        sent.extend(array.nbytes for array in jax.tree.leaves(buffers))
        return split(buffers)

    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.multiple(devices, accelerated=lambda: True, split=counted),
        mock.patch.object(dispatch, "train_steps", asleep),
    ):
        run = pb_jax.train(data, Path(folder) / "run", steps=steps, overrides={"batch.reuse": reuse})
        records = list(RunFolder(run.folder).metrics.records())[2:-1]  # without the start and the last checkpoint
    seconds = np.diff([record["seconds"] for record in records])
    waiting = np.average([record["data_wait"] for record in records[1:]], weights=seconds)
    results = {"reuse": run.settings.batch.reuse, "data_wait": round(waiting, 3)}
    print(json.dumps(results | {"transfers_a_step": round(len(sent) / steps, 2), "mb_a_step": sum(sent) / steps / 1e6}))


if __name__ == "__main__":
    typer.run(main)
