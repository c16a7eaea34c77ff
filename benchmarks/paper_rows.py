"""Shows on one real room that both backbones can overfit it, and that every row of the paper learns.

python benchmarks/paper_rows.py --s3dis FOLDER [--only overfit|rows]
"""

import json
import re
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer
from workloads import ROOT, config

import pb_jax
from pb_jax.config.files import parse_assignments
from pb_jax.datasets import s3dis
from pb_jax.io import Source

# The published recipes take 100,000 steps; these narrow networks get a schedule for a few hundred.
_SHORT = {"optimizer.name": "adamw", "optimizer.schedule": "one_cycle", "optimizer.learning_rate": 0.01}
OVERFIT = {
    "s3dis_kpconv": _SHORT | {"optimizer.momentum": 0.9, "model.width": 32, "batch.crops": 2, "train.steps": 600},
    "s3dis_pointnet2": _SHORT | {"model.width": 64, "batch.crops": 4, "train.steps": 600},
}
_NARROW = {"model.width": 16, "batch.crops": 2, "train.steps": 60, "train.log_every": 15}


def documented_rows() -> list[tuple[str, dict[str, Any]]]:
    """The config and settings of each row on the docs' page."""
    text = (ROOT / "docs" / "reproducing.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\|[^|]+\| `(s3dis\w+|sensaturban\w+)` \|([^|]*)\|", text, re.MULTILINE)
    return [(name, parse_assignments(re.findall("`(.+?)`", settings))) for name, settings in rows]


def _losses(room: Source, name: str, changes: dict[str, Any], folder: Path) -> list[float]:
    pb_jax.train(room, folder, config=config(name), overrides=_NARROW | changes)
    return [json.loads(line)["loss"] for line in (folder / "metrics.jsonl").read_text().splitlines()]


def main(
    folder: Annotated[Path, typer.Option("--s3dis", exists=True, help="The last room in it is used.")],
    only: Annotated[str | None, typer.Option(help="overfit or rows.")] = None,
) -> None:
    room = replace(s3dis.sources(folder, False)[-1], group="")  # of no area, so not held out
    with tempfile.TemporaryDirectory() as scratch:
        for name, changes in OVERFIT.items() if only != "rows" else ():
            run = pb_jax.train(room, Path(scratch) / name, config=config(name), overrides=changes)
            print(f"{name} on {room.name}: {pb_jax.evaluate(run, room)['miou']:.1f} mIoU", flush=True)
        for number, (name, changes) in enumerate(documented_rows() if only != "overfit" else ()):
            losses = _losses(room, name, changes, Path(scratch) / str(number))
            print(f"{name} {changes}: loss {losses[0]:.2f} to {losses[-1]:.2f}", flush=True)


if __name__ == "__main__":
    typer.run(main)
