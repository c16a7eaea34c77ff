"""The SensatUrban data set: its blocks, its official split and its submission format."""

import logging
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from pb_jax.datasets.folders import entries, find_release
from pb_jax.datasets.submission import Submission
from pb_jax.errors import InputError
from pb_jax.io import LABEL, PointCloud, Source, file_source
from pb_jax.io.formats import ply
from pb_jax.io.streams import open_input

log = logging.getLogger(__name__)

_NAMES = (
    *("ground", "vegetation", "building", "wall", "bridge", "parking", "rail"),
    *("traffic road", "street furniture", "car", "footpath", "bike", "water"),
)
HOLDOUT = ("val",)  # the groups that validate, unless a config names others
CLASSES: dict[str, tuple[int, ...]] = {name: (code,) for code, name in enumerate(_NAMES)}
VALIDATION_BLOCKS = ("birmingham_block_1", "birmingham_block_5", "cambridge_block_7", "cambridge_block_10")
TEST_BLOCKS = (
    *("birmingham_block_2", "birmingham_block_8"),
    *("cambridge_block_15", "cambridge_block_16", "cambridge_block_22", "cambridge_block_27"),
)

_BLOCK = re.compile(r"(birmingham|cambridge)_block_\d+")


def sources(root: Path, merge_rooms: bool) -> list[Source]:
    """One source per block, in the group "train", "val" or "test". `merge_rooms` has no effect here."""
    release = find_release(root, _blocks, "SensatUrban files such as train/birmingham_block_0.ply")
    found: dict[str, Source] = {}
    for path in _blocks(release):
        name = path.stem
        if name in found:
            raise InputError(f"{path}: the same block is also at {found[name].files[0]}")
        if _is_empty(path):
            log.warning("%s: skipped, because it has no points", path)
            continue
        source = file_source(path)
        if name in TEST_BLOCKS:
            found[name] = replace(source, name=name, group="test", chunks=partial(_unlabelled, source))
        else:
            found[name] = replace(source, name=name, group="val" if name in VALIDATION_BLOCKS else "train")
    if not found:
        raise InputError(f"{release}: every block is empty")
    return list(found.values())


def _blocks(release: Path) -> list[Path]:
    folders = [folder for folder in (release / "train", release / "val", release / "test") if folder.is_dir()]
    paths = (path for folder in (release, *folders) for path in entries(folder))
    return [path for path in paths if path.suffix == ".ply" and _BLOCK.fullmatch(path.stem)]


def _is_empty(path: Path) -> bool:
    if path.is_file() and not path.stat().st_size:
        return True
    with open_input(path) as stream:
        return not ply.count_points(stream)


def _unlabelled(source: Source) -> Iterator[PointCloud]:
    """The test labels are withheld, so a class column in a test block is a placeholder not to be scored."""
    for chunk in source.chunks():
        yield PointCloud(chunk.xyz, {name: values for name, values in chunk.fields.items() if name != LABEL})


def _lacking(names: list[str]) -> str:
    absent = [name for name in TEST_BLOCKS if name not in names]
    return f"the test blocks {', '.join(absent)}" if absent else ""


SUBMISSION = Submission(CLASSES, "{}.label".format, lambda codes: codes.astype(np.uint8).tobytes(), _lacking)
