"""`demo`: the whole job on generated rooms, offline, or on the real sample."""

import shutil
from pathlib import Path
from typing import Any

from pb_jax.api.evaluating import evaluate
from pb_jax.api.inputs import PathLike
from pb_jax.api.predicting import predict_files
from pb_jax.api.training import train
from pb_jax.api.viewing import view
from pb_jax.datasets import synthetic
from pb_jax.datasets.samples import sample_tiles
from pb_jax.errors import InputError
from pb_jax.io import LABEL, write_cloud
from pb_jax.runs import Run
from pb_jax.system.status import say

_TRAINING_ROOMS = 16
_MARK = ".pb-jax-demo"
_OUTPUTS = ("room.ply", "labelled.ply", "labelled.laz", "demo.png", "demo.html")
_REAL_SETTINGS = {"train.validations": 1}
_SETTINGS = {"data.grid": 0.08, "model.levels": 4, "batch.crops": 2, "train.validations": 1}


def demo(out: PathLike = "runs/demo", minutes: float = 2.0, real: bool = False) -> dict[str, Any]:
    """Trains on generated rooms, labels an unseen one, draws it, and returns its scores.

    With `real`, it does that on `sample_tiles`. It replaces what an earlier demo left in `out`.
    """
    folder = Path(out)
    scores = _on_tiles(folder, minutes) if real else _on_rooms(folder, minutes)
    return scores | {"synthetic": not real}


def _on_rooms(folder: Path, minutes: float) -> dict[str, Any]:
    _clear(folder)
    say(f"Generating {_TRAINING_ROOMS} synthetic rooms to train on, and one more to label")
    room, *rooms = (synthetic.make_room(seed, spacing=0.04) for seed in range(_TRAINING_ROOMS + 1))
    write_cloud(folder / "room.ply", room)
    run = train(rooms, folder / "run", classes=synthetic.CLASSES, overrides=_SETTINGS, minutes=minutes)
    scores = evaluate(run, room)
    _draw(run, folder / "room.ply", folder, f"An unseen synthetic room: {scores['miou']:.1f} mIoU", cutaway=True)
    return scores


def _on_tiles(folder: Path, minutes: float) -> dict[str, Any]:
    tiles = sample_tiles()  # first, so that a failed download spares an earlier demo
    _clear(folder)
    run = train(tiles.train, folder / "run", classes=tiles.classes, overrides=_REAL_SETTINGS, minutes=minutes)
    scores = evaluate(run, tiles.val)
    title = f"One of {len(tiles.val)} unseen tiles, which score {scores['miou']:.1f} mIoU ({tiles.credit})"
    _draw(run, tiles.val[0], folder, title, cutaway=False)
    return scores


def _clear(folder: Path) -> None:
    taken = [folder / name for name in ("run", *_OUTPUTS) if (folder / name).exists()]
    if taken and not (folder / _MARK).exists():
        raise InputError(f"{taken[0]}: already exists and is not from an earlier demo; choose another --out")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _MARK).touch()
    shutil.rmtree(folder / "run", ignore_errors=True)
    for name in _OUTPUTS:
        (folder / name).unlink(missing_ok=True)


def _draw(run: Run, truth: Path, folder: Path, title: str, cutaway: bool) -> None:
    labelled = folder / f"labelled{truth.suffix}"
    predict_files(run, truth, labelled, extras=True)
    for name in ("demo.png", "demo.html"):
        view(labelled, folder / name, run=run, field=LABEL, truth=truth, cutaway=cutaway, title=title)
