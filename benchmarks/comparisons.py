"""What accuracy.py compares: tasks, variants of the default recipe, and named sets of both."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import rooms
from flaws import FLAWS

import pb_jax

IGN = {"other": [1, 64], "ground": [2], "vegetation": [5, 3, 4], "building": [6]}
AHN3 = {"other": [1], "ground": [2], "building": [6]}


class Folders(NamedTuple):
    tiles: Path  # holds ign/ and ahn3/
    rooms: Path | None  # the checkout that rooms.py reads


class Task(NamedTuple):
    data: list
    classes: dict
    tests: dict[str, list]
    radius: float  # metres; how near to another label a point counts as being at a boundary


def _ign(folders: Folders) -> Task:
    val = [pb_jax.read_cloud(path) for path in sorted((folders.tiles / "ign/val").iterdir())]
    flawed = {f"ign/val, {name}": list(map(flaw, val)) for name, flaw in FLAWS.items()}
    return Task([folders.tiles / "ign/train"], IGN, {"ign/val": val} | flawed, 0.5)


def _ahn3(folders: Folders) -> Task:
    return Task([folders.tiles / "ahn3/train"], AHN3, {"ahn3/val": [folders.tiles / "ahn3/val"]}, 0.5)


def _rooms(folders: Folders) -> Task:
    assert folders.rooms
    training, validation = rooms.real_rooms(folders.rooms)
    return Task(training, rooms.CLASSES, {"six rooms": validation}, 0.1)


TASKS: dict[str, Callable[[Folders], Task]] = {"ign": _ign, "ahn3": _ahn3, "rooms": _rooms}

# The rows of Table 3 in Push-the-Boundary.
_STREAMS: dict[str, dict[str, Any]] = {
    "plain": {"model.streams": ""},
    "boundary": {"model.streams": "boundary"},
    "direction": {"model.streams": "direction"},
    "unguided": {"model.guided_levels": ""},
    "guided": {},
}
_KPCONV = {"model.backbone": "kpconv"}
VARIANTS: dict[str, dict[str, Any]] = {
    **_STREAMS,
    **{f"kpconv_{name}": _KPCONV | changes for name, changes in _STREAMS.items()},
    "linear": {"model.direction_head": "linear"},
    "kpconv_linear": _KPCONV | {"model.direction_head": "linear"},
    "reused": {"batch.reuse": 5},
    "retro_plain": {"model.retro": True, "model.streams": ""},
    "retro_guided": {"model.retro": True},
}
COMPARISONS = {
    "default": [(task, "guided") for task in TASKS],
    "gain": [("rooms", "plain"), ("rooms", "guided")],
    "streams": [("rooms", variant) for variant in (*_STREAMS, "linear")],
    "kpconv": [("rooms", variant) for variant in VARIANTS if variant.startswith("kpconv")],
    "retro": [("rooms", "retro_plain"), ("rooms", "retro_guided")],
}
