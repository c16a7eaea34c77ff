"""Tells whether S3DIS rooms lie where they do in the building.

The aligned release turns each room on its own. Merged, its rooms run through each other, and scores fall by
several points with no error, so every sign must agree before rooms are merged.
"""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from pb_jax.datasets.folders import file_errors
from pb_jax.datasets.s3dis_text import parse_line
from pb_jax.geometry.knn import KDTree

_SAMPLES_PER_ROOM = 200  # on average
_MIN_MIXED = 20  # samples; fewer could be chance
_MIXED_SHARE = 0.25  # of a room's samples: about a half where two floors coincide, a few percent otherwise


def reason_not_to_merge(release: Path, areas: Mapping[str, Mapping[str, Sequence[Path]]]) -> str:
    """Return why this may not be the unaligned release, or "" if it is. `areas[area][room]` lists object files."""
    if re.search(r"(?<![a-z])aligned_version", release.resolve().name.lower()):
        return "the folder is named as the aligned release"
    for area in areas:
        if not (release / area / f"{area}_alignmentAngle.txt").is_file():
            return f"{area} has no {area}_alignmentAngle.txt, as in the aligned release"
    # Some tools ask for the angle files to be copied into the aligned release, so they alone prove nothing.
    for area, rooms in areas.items():
        if room := _overlapping_room(rooms):
            return f"{area}/{room} overlaps another room, as in the aligned release"
    return ""


@file_errors()
def _overlapping_room(rooms: Mapping[str, Sequence[Path]]) -> str:
    """Return a room whose floor lies on another's, or "". It is judged from a thin sample, to keep listing cheap."""
    floors = [(room, path) for room in rooms for path in rooms[room] if path.name.startswith("floor_")]
    # One stride for the area gives neighbouring rooms the same density of samples.
    stride = max(256, sum(path.stat().st_size for _, path in floors) // (_SAMPLES_PER_ROOM * len(rooms)))
    samples = [(room, [*row[:2], 0.0]) for room, path in floors for row in _sample(path, stride) if row]
    if len(samples) < _MIN_MIXED:
        return ""
    owner, flat = map(np.array, zip(*samples, strict=True))  # [S] room names, [S, 3] metres, at z = 0
    nearest = KDTree(flat).query(flat, 2)
    mixed = (owner[nearest] != owner[:, None]).any(axis=1)
    for room in rooms:
        own = mixed[owner == room]
        if own.sum() >= max(_MIN_MIXED, _MIXED_SHARE * len(own)):
            return room
    return ""


def _sample(path: Path, stride: int) -> list[list[float]]:
    """Return the numbers of the first whole line after every `stride` bytes."""
    rows = []
    with path.open("rb", buffering=0) as stream:
        for offset in range(0, path.stat().st_size, stride):
            stream.seek(offset)
            rows += [parse_line(line) for line in stream.read(320).split(b"\n")[1:-1][:1]]
    return rows
