"""`demo`: the whole job on generated rooms, offline, or on the real sample."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pb_jax.api.evaluating import evaluate
from pb_jax.api.inputs import PathLike
from pb_jax.api.predicting import predict_files
from pb_jax.api.training import train
from pb_jax.api.viewing import view
from pb_jax.datasets import synthetic
from pb_jax.datasets.samples import SampleTiles, sample_tiles
from pb_jax.errors import InputError
from pb_jax.io import LABEL, write_cloud
from pb_jax.runs import Run
from pb_jax.surveys.outputs import content_id
from pb_jax.system.status import say

_TRAINING_ROOMS = 16
_MARK = ".pb-jax-demo"  # lists the run's files and the clouds, with their content
_CLOUDS = ("room.ply", "labelled.ply", "labelled.laz")
_PICTURES = ("demo.png", "demo.html")
_REAL_SETTINGS = {"train.validations": 1}
_SETTINGS = {"data.grid": 0.12, "model.levels": 4, "batch.crops": 2, "train.validations": 1}


def demo(out: PathLike = "runs/demo", minutes: float = 2.0, real: bool = False) -> dict[str, Any]:
    """Train on generated rooms, then label, score and draw an unseen one.

    Args:
        out: The folder for the run, the clouds and the pictures. An earlier demo there is replaced, unless you have
            changed its run or its clouds.
        minutes: The training time.
        real: Use the LiDAR tiles of `sample_tiles` in place of generated rooms.

    Returns:
        The result of `evaluate`, and whether the data were `synthetic`.

    Example:
        >>> pb_jax.demo("runs/demo", minutes=1)["miou"]
    """
    tiles = sample_tiles() if real else None  # first, so that a failed download spares an earlier demo
    with _emptied(Path(out)) as folder:
        scores = _on_tiles(tiles, folder, minutes) if tiles else _on_rooms(folder, minutes)
    return scores | {"synthetic": not real}


def _on_rooms(folder: Path, minutes: float) -> dict[str, Any]:
    say(f"Generating {_TRAINING_ROOMS} synthetic rooms to train on, and one more to label")
    room, *rooms = (synthetic.make_room(seed, spacing=0.04) for seed in range(_TRAINING_ROOMS + 1))
    write_cloud(folder / "room.ply", room)
    run = train(rooms, folder / "run", classes=synthetic.CLASSES, overrides=_SETTINGS, minutes=minutes)
    scores = evaluate(run, room)
    _draw(run, folder / "room.ply", folder, f"An unseen synthetic room: {scores['miou']:.1f} mIoU", cutaway=True)
    return scores


def _on_tiles(tiles: SampleTiles, folder: Path, minutes: float) -> dict[str, Any]:
    run = train(tiles.train, folder / "run", classes=tiles.classes, overrides=_REAL_SETTINGS, minutes=minutes)
    scores = evaluate(run, tiles.val)
    title = f"One of {len(tiles.val)} unseen tiles, which score {scores['miou']:.1f} mIoU ({tiles.credit})"
    _draw(run, tiles.val[0], folder, title, cutaway=False)
    return scores


@contextmanager
def _emptied(folder: Path) -> Iterator[Path]:
    """Remove an earlier demo if nobody has changed it, and note what the block leaves, even if it is interrupted."""
    mark, outputs = folder / _MARK, [folder / name for name in (*_CLOUDS, *_PICTURES)]
    if mark.exists():
        noted = mark.read_text(encoding="ascii").splitlines()
        taken = [path for path, line in _listing(folder).items() if line not in noted]
    else:
        taken = [path for path in (folder / "run", *outputs) if path.exists()]
    if taken:
        raise InputError(f"{taken[0]}: was changed, or is not from an earlier demo; delete it or choose another --out")
    shutil.rmtree(folder / "run", ignore_errors=True)
    for path in outputs:
        path.unlink(missing_ok=True)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        yield folder
    finally:
        mark.write_text("\n".join(_listing(folder).values()), encoding="ascii")


def _listing(folder: Path) -> dict[Path, str]:
    """Return a line with the name and content of each cloud and each file of the run."""
    paths = [*(folder / name for name in _CLOUDS), *sorted((folder / "run").rglob("*"))]
    return {path: f"{path.relative_to(folder).as_posix()!a} {content_id(path)}" for path in paths if path.is_file()}


def _draw(run: Run, truth: Path, folder: Path, title: str, cutaway: bool) -> None:
    labelled = folder / f"labelled{truth.suffix}"
    predict_files(run, truth, labelled, extras=True)
    for name in _PICTURES:
        view(labelled, folder / name, run=run, field=LABEL, truth=truth, cutaway=cutaway, title=title)
