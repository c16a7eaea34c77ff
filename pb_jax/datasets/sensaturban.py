"""The SensatUrban data set: its blocks, its official split and its submission format."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from pb_jax.datasets.folders import entries_named, find_release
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
HOLDOUT = ("val",)
CLASSES: dict[str, tuple[int, ...]] = {name: (code,) for code, name in enumerate(_NAMES)}
VALIDATION_BLOCKS = ("birmingham_block_1", "birmingham_block_5", "cambridge_block_7", "cambridge_block_10")
TEST_BLOCKS = (
    *("birmingham_block_2", "birmingham_block_8"),
    *("cambridge_block_15", "cambridge_block_16", "cambridge_block_22", "cambridge_block_27"),
)


def sources(root: Path, merge_rooms: bool) -> list[Source]:
    """Return one source per block, in the group "train", "val" or "test". `merge_rooms` has no effect here."""
    release = find_release(root, _blocks, "SensatUrban files such as train/birmingham_block_0.ply")
    found = []
    for path in _blocks(release):
        if _is_empty(path):
            log.warning("%s: skipped, because it has no points", path)
            continue
        source = replace(file_source(path), name=path.stem, group="val" if path.stem in VALIDATION_BLOCKS else "train")
        if path.stem in TEST_BLOCKS:
            source = replace(source, group="test", chunks=partial(_unlabelled, source))
        found.append(source)
    if not found:
        raise InputError(f"{release}: every block is empty")
    return found


def _blocks(release: Path) -> list[Path]:
    folders = [release, release / "train", release / "val", release / "test"]
    return entries_named(folders, r"(birmingham|cambridge)_block_\d+\.ply", "block")


def _is_empty(path: Path) -> bool:
    if path.is_file() and not path.stat().st_size:
        return True
    with open_input(path) as stream:
        return not ply.count_points(stream)


def _unlabelled(source: Source) -> Iterator[PointCloud]:
    """Yield the chunks without labels. Test labels are withheld, so a test block's class column is a placeholder."""
    for chunk in source.chunks():
        yield PointCloud(chunk.xyz, {name: values for name, values in chunk.fields.items() if name != LABEL})


def _lacking(names: list[str]) -> str:
    absent = [name for name in TEST_BLOCKS if name not in names]
    return f"the test blocks {', '.join(absent)}" if absent else ""


SUBMISSION = Submission(CLASSES, "{}.label".format, lambda codes: codes.astype(np.uint8).tobytes(), _lacking)
