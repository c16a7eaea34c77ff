"""Stanford's indoor data set S3DIS: either official release, or one `.npy` file per room."""

import logging
import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from pb_jax.datasets.folders import entries, find_release
from pb_jax.datasets.s3dis_release import reason_not_to_merge
from pb_jax.datasets.s3dis_text import read_rows
from pb_jax.errors import InputError
from pb_jax.io import COLOUR, LABEL, PointCloud, Source, checked

log = logging.getLogger(__name__)

_NAMES = (
    *("ceiling", "floor", "wall", "beam", "column", "window", "door"),
    *("table", "chair", "sofa", "bookcase", "board", "clutter"),
)
HOLDOUT = ("Area_5",)
CLASSES: dict[str, tuple[int, ...]] = {name: (code,) for code, name in enumerate(_NAMES)}
# The benchmark counts stairs as clutter. Other loaders also report them misspelt.
_CODES = CLASSES | dict.fromkeys(("stairs", "staris"), CLASSES["clutter"])

_ROOM_ARRAY = re.compile(r"(Area_\d+)_(.+)\.npy")
_OBJECT = re.compile(r"([A-Za-z]+_\d+)( \(\d+\))?\.txt")

_Areas = dict[str, dict[str, list[Path]]]  # area -> room -> its files


def sources(root: Path, merge_rooms: bool) -> list[Source]:
    """Return one source per room or, with `merge_rooms` and the unaligned release, one per area.

    `root` is the release's folder or a folder above it. A room is one chunk, parsed when it is asked for.
    """
    expected = "S3DIS folders Area_<n> or files Area_<n>_<room>.npy"
    release = find_release(root, lambda folder: _area_folders(folder) or _array_areas(folder), expected)
    if areas := _text_areas(release):
        reason = reason_not_to_merge(release, areas)
    else:
        areas, reason = _array_areas(release), "these are .npy rooms, which may each have been moved"
    if reason:
        log.log(logging.WARNING if merge_rooms else logging.INFO, "%s: rooms stay apart: %s", release, reason)
    else:
        log.info("%s: the unaligned release; rooms %s", release, "are merged" if merge_rooms else "stay apart")
    if merge_rooms and not reason:
        return [_source(area, area, list(rooms.values())) for area, rooms in areas.items()]
    return [_source(f"{area}/{room}", area, [areas[area][room]]) for area in areas for room in areas[area]]


def _area_folders(folder: Path) -> list[Path]:
    return [path for path in entries(folder) if re.fullmatch(r"Area_\d+", path.name) and path.is_dir()]


def _array_areas(release: Path) -> _Areas:
    areas: _Areas = {}
    for path in entries(release):
        if match := _ROOM_ARRAY.fullmatch(path.name):
            areas.setdefault(match[1], {})[match[2]] = [path]
    return areas


def _text_areas(release: Path) -> _Areas:
    areas: _Areas = {}
    for area in _area_folders(release):
        areas[area.name] = {room.name: _objects(room) for room in entries(area) if room.is_dir()}
        if not areas[area.name]:
            raise InputError(f"{area}: holds no room folders")
    return areas


def _objects(room: Path) -> list[Path]:
    """Return a room's object files. The room's own file is never read: it repeats them without labels."""
    objects = []
    for path in entries(room / "Annotations"):
        if not (match := _OBJECT.fullmatch(path.name)):
            log.warning("%s: skipped, because it is not named <class>_<k>.txt", path)
        elif match[2] and path.with_stem(match[1]).exists():
            log.warning("%s: skipped, as a duplicate of %s.txt", path, match[1])
        else:
            _code(path)  # fails now, not after minutes of parsing
            objects.append(path)
    if not objects:
        raise InputError(f"{room / 'Annotations'}: holds no <class>_<k>.txt files")
    return objects


def _code(path: Path) -> int:
    name = path.name.partition("_")[0]
    if name not in _CODES:
        raise InputError(f"{path}: '{name}' is not an S3DIS class; they are {', '.join(CLASSES)}")
    return _CODES[name][0]


def _source(name: str, area: str, rooms: Sequence[Sequence[Path]]) -> Source:
    return Source(name, partial(_chunks, rooms), tuple(path for files in rooms for path in files), area)


def _chunks(rooms: Sequence[Sequence[Path]]) -> Iterator[PointCloud]:
    for files in rooms:
        # Checked room by room, so that an error names the room even in a merged area.
        is_array = files[0].suffix == ".npy"
        xyz, colour, label = _read_array(files[0]) if is_array else _read_objects(files)
        cloud = PointCloud(xyz, {LABEL: label, **dict(zip(COLOUR, colour.T.copy(), strict=True))})
        yield from checked(str(files[0] if is_array else files[0].parent), [cloud])


def _read_objects(files: Sequence[Path]) -> tuple[np.ndarray, ...]:
    objects = [_split(path, read_rows(path)) for path in files]
    label = np.repeat(np.array([_code(path) for path in files], np.uint8), [len(xyz) for xyz, _ in objects])
    xyz, colour = map(np.concatenate, zip(*objects, strict=True))
    return xyz, colour, label


def _read_array(path: Path) -> tuple[np.ndarray, ...]:
    try:
        rows = np.asarray(np.lib.format.open_memmap(path, mode="r"))  # never unpickles
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: cannot be read as a numeric .npy array: {error}") from error
    if rows.shape[1:] != (7,) or rows.dtype.kind not in "fiu":
        raise InputError(f"{path}: expected N × 7 numbers (x y z r g b label), got {rows.dtype} {rows.shape}")
    label = rows[:, 6]
    if not (known := np.isin(label, np.arange(len(CLASSES)))).all():
        raise InputError(f"{path}: label {label[~known][0]} is not a class id from 0 to {len(CLASSES) - 1}")
    return *_split(path, rows), label.astype(np.uint8)


def _split(path: Path, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return coordinates [N, 3] float64 and colours [N, 3] uint8 from the first six columns."""
    colour = rows[:, 3:6]
    low, high = colour.min(initial=0), colour.max(initial=0)
    # Colours scaled to 0..1 would round to black unnoticed.
    if not 0 <= low <= high <= 255 or (high <= 1 and (colour % 1).any()):
        raise InputError(f"{path}: colours run from {low:g} to {high:g}; expected the scale 0 to 255")
    return rows[:, :3].astype(np.float64), np.rint(colour).astype(np.uint8)
