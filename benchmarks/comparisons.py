"""What accuracy.py compares: tasks, variants of the default recipe, and named sets of both."""

import functools
from pathlib import Path
from typing import Any, NamedTuple

from oracle import true_guides

from pb_jax.datasets import synthetic

IGN = {"other": [1, 64], "ground": [2], "vegetation": [5, 3, 4], "building": [6]}
AHN3 = {"other": [1], "ground": [2], "building": [6]}


class Test(NamedTuple):
    data: list
    classes: dict | None = None  # the model's classes in these files' codes
    merged: tuple[int, ...] | None = None  # the shared class of each of the model's


class Task(NamedTuple):
    data: list
    classes: dict
    tests: dict[str, Test]


@functools.cache
def tasks(tiles: Path) -> dict[str, Task]:
    ign, ahn3 = tiles / "ign", tiles / "ahn3"
    site = sorted((ign / "train").glob("crop_*"))  # 250 m apart, and far from all other tiles
    rooms = [synthetic.make_room(seed) for seed in range(9)]
    in_the_netherlands = Test([ahn3], merged=(0, 1, 0, 2))  # AHN3 counts vegetation as other
    in_france = Test([ign], classes=AHN3 | {"other": IGN["other"] + IGN["vegetation"]})
    return {
        "ign": Task([ign / "train"], IGN, {"ign/val": Test([ign / "val"]), "ahn3": in_the_netherlands}),
        "ahn3": Task([ahn3 / "train"], AHN3, {"ahn3/val": Test([ahn3 / "val"]), "ign": in_france}),
        "ign_but_one_site": Task(sorted({*(ign / "train").iterdir()} - {*site}), IGN, {"that site": Test(site)}),
        "synthetic": Task(rooms[:6], synthetic.CLASSES, {"synthetic": Test(rooms[6:])}),
    }


_WITHOUT_PRESET = {"data.preset": "generic", "data.features": "one,height,intensity,returns"}
_PAPER_NETWORK = {"model.point_stem": False, "model.light_streams": False}
# "patch" is a context in which the variant runs; all other keys are settings.
VARIANTS: dict[str, dict[str, Any]] = {
    "default": {},
    "basic": _PAPER_NETWORK | _WITHOUT_PRESET | {"loss.jaccard": 0, "crop.balance": 0.5, "batch.crops": 3},
    "plain": {"model.streams": ""},
    "boundary": {"model.streams": "boundary"},
    "direction": {"model.streams": "direction"},
    "unguided": {"model.guided_levels": ""},
    "three_decoders": {"model.light_streams": False},
    "true_guides": {"patch": true_guides},
    "retro": {"model.streams": "", "model.retro": True},
    "both": {"model.retro": True},
    "cubes": {"data.layers": 1},
    "bfloat16": {"model.precision": "bfloat16"},
}
_STREAMS = ("plain", "boundary", "direction", "unguided", "default", "three_decoders", "true_guides", "retro", "both")
COMPARISONS = {
    "streams": [("ign", variant) for variant in _STREAMS] + [("ahn3", "plain"), ("ahn3", "default")],
    "transfer": [(task, variant) for task in ("ign", "ahn3", "ign_but_one_site") for variant in ("basic", "default")],
    "gain": [("ign", "plain"), ("ign", "default")],
    "rooms": [("synthetic", variant) for variant in ("plain", "default", "true_guides")],
    "options": [("ign", variant) for variant in ("default", "cubes", "bfloat16")],
}
