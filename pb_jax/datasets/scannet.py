"""The ScanNet v2 data set: its 20 benchmark classes, its official split and its submission format."""

import logging
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from pb_jax.datasets.folders import entries_named, find_release
from pb_jax.datasets.scannet_files import labels_from_mesh, labels_from_segments, read_mesh, read_text
from pb_jax.datasets.submission import Submission
from pb_jax.errors import InputError
from pb_jax.io import LABEL, PointCloud, Source

log = logging.getLogger(__name__)

_NYU40_IDS = {
    **{"wall": 1, "floor": 2, "cabinet": 3, "bed": 4, "chair": 5, "sofa": 6, "table": 7, "door": 8, "window": 9},
    **{"bookshelf": 10, "picture": 11, "counter": 12, "desk": 14, "curtain": 16, "refrigerator": 24},
    **{"shower curtain": 28, "toilet": 33, "sink": 34, "bathtub": 36, "otherfurniture": 39},
}
CLASSES: dict[str, tuple[int, ...]] = {name: (code,) for name, code in _NYU40_IDS.items()}
HOLDOUT = ("val",)
TEST_SCANS = 100

_SCAN = r"scene\d{4}_\d\d"
_TEST_FOLDER = "scans_test"
_LISTS = {group: f"scannetv2_{group}.txt" for group in ("train", "val", "test")}
_LISTS_AT = "https://github.com/ScanNet/ScanNet/tree/master/Tasks/Benchmark"
_LABEL_MAP = "scannetv2-labels.combined.tsv"


def sources(root: Path, merge_rooms: bool) -> list[Source]:
    """Return one source per scan, in the group "train", "val" or "test". `merge_rooms` has no effect here."""
    release = find_release(root, _scans, "ScanNet folders such as scans/scene0000_00")
    home = release.parent if release.name in ("scans", _TEST_FOLDER) else release
    places = (release, home, root)  # where the lists and the label map may lie
    lists = {group: path for group, name in _LISTS.items() if (path := _find(name, places))}
    scans, groups = _scans(release), _listed_groups(lists)
    groups |= {scan.name: "test" for scan in scans if scan.parent.name == _TEST_FOLDER}

    unlisted = [scan for scan in scans if scan.name not in groups]
    if unlisted and (absent := [name for group, name in _LISTS.items() if group not in lists]):
        raise InputError(
            f"{unlisted[0]}: its split is unknown without {', '.join(absent)}. The lists are not part of the "
            f"download: get them from {_LISTS_AT} and put them in {home}"
        )
    if len(unlisted) == len(scans):
        raise InputError(f"{release}: none of its scans is in {', '.join(_LISTS.values())}")
    if unlisted:
        log.warning("%s: skipped %d scan(s) that are in no list, such as %s", release, len(unlisted), unlisted[0].name)
    if missing := sorted({name for name in groups if groups[name] == "val"} - {scan.name for scan in scans}):
        log.warning("%s: lacks %d validation scan(s), such as %s", release, len(missing), missing[0])

    label_map = _find(_LABEL_MAP, places) or home / _LABEL_MAP
    return [_source(scan, groups[scan.name], label_map) for scan in scans if scan.name in groups]


def _scans(release: Path) -> list[Path]:
    return entries_named([release, release / "scans", release / _TEST_FOLDER], _SCAN, "scan")


def _find(name: str, folders: Sequence[Path]) -> Path | None:
    return next((folder / name for folder in folders if (folder / name).is_file()), None)


def _listed_groups(lists: Mapping[str, Path]) -> dict[str, str]:
    """Return the group of each scan that a list names."""
    groups: dict[str, str] = {}
    for group, path in lists.items():
        for name in read_text(path).split():
            if not re.fullmatch(_SCAN, name):
                raise InputError(f"{path}: expected scan names such as scene0000_00, but found {name[:40]!r}")
            if groups.setdefault(name, group) != group:
                raise InputError(f"{path}: {name} is also in {lists[groups[name]].name}")
    return groups


def _source(scan: Path, group: str, label_map: Path) -> Source:
    """Return the source of one scan. Missing files fail now, and not after minutes of preparing."""
    endings = ("_vh_clean_2.ply", "_vh_clean_2.labels.ply", "_vh_clean_2.0.010000.segs.json", ".aggregation.json")
    mesh, labelled_mesh, segments, objects = (scan / f"{scan.name}{ending}" for ending in endings)
    if not mesh.is_file():
        raise InputError(f"{mesh}: is missing; download the file type {endings[0]} for this scan")
    if group == "test":
        return Source(scan.name, lambda: iter([read_mesh(mesh)]), (mesh,), group)
    read_labels: Callable[..., np.ndarray]
    if labelled_mesh.is_file():
        files, read_labels = [labelled_mesh], labels_from_mesh
    elif not (segments.is_file() and objects.is_file()):
        raise InputError(f"{scan}: has no labels; it needs {labelled_mesh.name}, or {segments.name} and {objects.name}")
    elif not label_map.is_file():
        raise InputError(f"{label_map}: is missing, and {objects.name} needs it; it comes with the download")
    else:
        files, read_labels = [segments, objects, label_map], labels_from_segments

    def chunks() -> Iterator[PointCloud]:
        cloud, codes = read_mesh(mesh), read_labels(*files)
        if len(codes) != len(cloud):
            raise InputError(f"{files[0]}: covers {len(codes):,} vertices, but {mesh.name} has {len(cloud):,}")
        yield PointCloud(cloud.xyz, {**cloud.fields, LABEL: codes})

    return Source(scan.name, chunks, (mesh, *files), group)


def _lines(codes: np.ndarray) -> bytes:
    return b"%d\n" * len(codes) % tuple(codes.tolist())


def _lacking(names: list[str]) -> str:
    return f"the rest of its {TEST_SCANS} test scans; there are {len(names)}" if len(names) < TEST_SCANS else ""


SUBMISSION = Submission(CLASSES, "{}.txt".format, _lines, _lacking)
