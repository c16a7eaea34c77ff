"""`demo`: the whole job on generated rooms, offline."""

import shutil
from pathlib import Path
from typing import Any

from pb_jax.api.evaluating import evaluate
from pb_jax.api.inputs import PathLike
from pb_jax.api.predicting import predict_files
from pb_jax.api.training import train
from pb_jax.api.viewing import view
from pb_jax.console import say
from pb_jax.datasets import synthetic
from pb_jax.errors import InputError
from pb_jax.io import write_cloud

_TRAINING_ROOMS = 16
_MARK = ".pb-jax-demo"
_SETTINGS = {"data.grid": 0.08, "model.levels": 4, "batch.crops": 2, "train.validations": 1}


def demo(out: PathLike = "runs/demo", minutes: float = 2.0) -> dict[str, Any]:
    """Trains on generated rooms, labels an unseen one, draws it, and returns its scores.

    It replaces what an earlier demo left in `out`.
    """
    folder = Path(out)
    paths = [folder / name for name in ("run", "room.ply", "labelled.ply", "demo.png", "demo.html")]
    run_folder, room_file, labelled, picture, page = paths
    taken = [path for path in paths if path.exists()]
    if taken and not (folder / _MARK).exists():
        raise InputError(f"{taken[0]}: already exists and is not from an earlier demo; choose another --out")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _MARK).touch()
    shutil.rmtree(run_folder, ignore_errors=True)

    say(f"Generating {_TRAINING_ROOMS} synthetic rooms to train on, and one more to label")
    room, *rooms = (synthetic.make_room(seed, spacing=0.04) for seed in range(_TRAINING_ROOMS + 1))
    write_cloud(room_file, room)
    run = train(rooms, run_folder, classes=synthetic.CLASSES, overrides=_SETTINGS, minutes=minutes)
    predict_files(run, room_file, labelled, extras=True)
    scores = evaluate(run, room)
    title = f"An unseen synthetic room: {scores['miou']:.1f} mIoU"
    for path in (picture, page):
        view(labelled, path, truth=room_file, classes=synthetic.CLASSES, cutaway=True, title=title)
    return scores | {"synthetic": True}
