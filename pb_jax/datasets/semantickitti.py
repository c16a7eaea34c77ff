"""The SemanticKITTI data set, scan by scan: its label map, its official split and its submission format."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from pb_jax.datasets.folders import entries_named, file_errors, find_release
from pb_jax.datasets.submission import Submission
from pb_jax.errors import InputError
from pb_jax.io import LABEL, PointCloud, Source, checked

# Raw ids. The first of a class is the one to write back; those from 252 on are the moving objects.
CLASSES: dict[str, tuple[int, ...]] = {
    "car": (10, 252),
    "bicycle": (11,),
    "motorcycle": (15,),
    "truck": (18, 258),
    "other-vehicle": (20, 13, 16, 256, 257, 259),
    "person": (30, 254),
    "bicyclist": (31, 253),
    "motorcyclist": (32, 255),
    "road": (40, 60),
    "parking": (44,),
    "sidewalk": (48,),
    "other-ground": (49,),
    "building": (50,),
    "fence": (51,),
    "vegetation": (70,),
    "trunk": (71,),
    "terrain": (72,),
    "pole": (80,),
    "traffic-sign": (81,),
}
HOLDOUT = ("val",)
SCORE_ABSENT = True
GROUPS = {f"{n:02d}": "val" if n == 8 else "train" if n <= 10 else "test" for n in range(22)}  # by sequence
TEST_SCANS = 20_351

_POINT = np.dtype([("xyz", "<f4", (3,)), ("remission", "<f4")])  # metres from the sensor; 0..1
_LABEL = np.dtype([("class", "<u2"), ("instance", "<u2")])


def sources(root: Path, merge_rooms: bool) -> list[Source]:
    """Return one source per scan, named like "08/000123". No scan is opened here. `merge_rooms` has no effect."""
    release = find_release(root, _sequences, "SemanticKITTI files such as sequences/00/velodyne/000000.bin")
    return [source for sequence in _sequences(release) for source in _scans(sequence)]


def _sequences(folder: Path) -> list[Path]:
    """Return the sequences that have points. The label and calibration downloads make folders for the others too."""
    candidates = (parent / name for parent in (folder, folder / "sequences") for name in GROUPS)
    return [path for path in candidates if (path / "velodyne").is_dir()]


def _scans(sequence: Path) -> Iterator[Source]:
    group, labels = GROUPS[sequence.name], sequence / "labels"
    scans = entries_named([sequence / "velodyne"], r"\d{6}\.bin", "scan")
    if not scans:
        raise InputError(f"{sequence / 'velodyne'}: holds no scans such as 000000.bin")
    if group != "test" and not labels.is_dir():
        raise InputError(f"{labels}: is missing; unpack the label download into the same folder as the scans")
    for scan in scans:
        files = (scan,) if group == "test" else (scan, labels / f"{scan.stem}.label")
        _check_sizes(*files)  # fails now, not after an hour of preparing
        yield Source(f"{sequence.name}/{scan.stem}", partial(_chunks, *files), files, group)


@file_errors()
def _check_sizes(scan: Path, labels: Path | None = None) -> None:
    points = _count(scan, _POINT)
    if labels and (labelled := _count(labels, _LABEL)) != points:
        raise InputError(f"{labels}: has {labelled:,} labels, but {scan} has {points:,} points")


def _count(path: Path, record: np.dtype) -> int:
    size = path.stat().st_size
    if not size or size % record.itemsize:
        raise InputError(f"{path}: is empty or cut off: it has {size:,} bytes, and a point takes {record.itemsize}")
    return size // record.itemsize


@file_errors()
def _chunks(scan: Path, labels: Path | None = None) -> Iterator[PointCloud]:
    _check_sizes(scan, labels)
    points = np.fromfile(scan, _POINT)
    fields = {"remission": points["remission"]} | ({LABEL: np.fromfile(labels, _LABEL)["class"]} if labels else {})
    return checked(str(scan), [PointCloud(points["xyz"].astype(np.float64), fields)])


def _member(name: str) -> str:
    sequence, _, scan = name.partition("/")
    return f"sequences/{sequence}/predictions/{scan}.label"


def _lacking(names: list[str]) -> str:
    present = {name.partition("/")[0] for name in names}
    if absent := [sequence for sequence, group in GROUPS.items() if group == "test" and sequence not in present]:
        return f"the test sequences {', '.join(absent)}"
    return f"the rest of its {TEST_SCANS:,} test scans; there are {len(names):,}" if len(names) < TEST_SCANS else ""


SUBMISSION = Submission(CLASSES, _member, lambda codes: codes.astype("<u4").tobytes(), _lacking)
