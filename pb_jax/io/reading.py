"""Finds clouds, and turns files and arrays into sources."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from types import ModuleType

import numpy as np

from pb_jax.errors import InputError
from pb_jax.io import las, ply
from pb_jax.io.checks import checked, require_points
from pb_jax.io.cloud import LABEL, PointCloud, Source, spans
from pb_jax.io.fields import AXES, canonical_names, require_one_label
from pb_jax.io.streams import open_input

# Each module has count_points, read, check_codes and write.
_FORMATS = {".las": las, ".laz": las, ".ply": ply}
_SUFFIXES = ", ".join(_FORMATS)


def format_of(path: Path) -> ModuleType:
    if path.suffix.lower() not in _FORMATS:
        raise InputError(f"{path}: unsupported file type; the name must end in one of {_SUFFIXES}")
    return _FORMATS[path.suffix.lower()]


def find_clouds(paths: Iterable[Path]) -> list[Path]:
    """The given files and the clouds anywhere in the given folders, sorted and each once."""
    found = []
    for path in map(Path, paths):
        try:
            if path.is_dir():
                inside = list(_walk(path, set()))
                if not inside:
                    raise InputError(f"{path}: the folder holds no point clouds ({_SUFFIXES})")
                found += inside
            else:
                path.stat()
                format_of(path)
                found.append(path)
        except OSError as error:
            raise InputError(f"{error.filename}: {error.strerror}") from error
    unique: dict[str, Path] = {}
    for path in sorted(found):
        unique.setdefault(os.path.realpath(path), path)
    return list(unique.values())


def _walk(folder: Path, seen: set[Path]) -> Iterator[Path]:
    seen.add(folder.resolve())  # links may lead in a circle
    for path in sorted(folder.iterdir()):
        if path.name.startswith("."):
            continue
        if path.is_dir():
            if path.resolve() not in seen:
                yield from _walk(path, seen)
        elif path.suffix.lower() in _FORMATS:
            yield path


def check_header(path: Path) -> None:
    with open_input(path) as stream:
        require_points(str(path), format_of(path).count_points(stream))


def header_bounds(path: Path) -> np.ndarray | None:
    """The lowest and highest corner, [2, 3] metres, if the file's header states them. Reads no points."""
    path = Path(path)
    with open_input(path) as stream:
        return las.bounds(stream) if format_of(path) is las else None


def file_source(path: Path, columns: Sequence[str] | None = None) -> Source:
    """A LAS, LAZ or PLY file. Its header is checked now, and its points as they are read."""
    path = Path(path)
    check_header(path)

    def chunks() -> Iterator[PointCloud]:
        with open_input(path) as stream:
            yield from checked(str(path), format_of(path).read(stream))

    return Source(str(path), chunks, (path,))


def array_source(cloud: PointCloud, name: str = "array") -> Source:
    """A cloud in memory. Its shapes are checked now, and its values as they are read."""
    xyz = _numeric(name, "xyz", cloud.xyz)
    if xyz.ndim != 2 or xyz.shape[1] != 3:
        raise InputError(f"{name}: xyz must have the shape [N, 3], not {list(xyz.shape)}")
    if LABEL not in cloud.fields:
        require_one_label(name, cloud.fields)
    fields = {}
    for given, canonical in zip(cloud.fields, canonical_names(cloud.fields, AXES), strict=True):
        values = fields[canonical] = _numeric(name, given, cloud.fields[given])
        if values.shape != (len(xyz),):
            raise InputError(f"{name}: {given!r} must have the shape [{len(xyz)}], not {list(values.shape)}")

    def chunk(rows: slice) -> PointCloud:
        return PointCloud(np.asarray(xyz[rows], np.float64), {key: each[rows] for key, each in fields.items()})

    return Source(name, lambda: checked(name, map(chunk, spans(len(xyz)))))


def _numeric(name: str, field: str, values: np.ndarray) -> np.ndarray:
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise InputError(f"{name}: the rows of {field!r} differ in length") from error
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name}: {field!r} must hold numbers, not {array.dtype}")
    return array


def read_cloud(path: Path) -> PointCloud:
    """A whole file, in memory."""
    chunks = list(file_source(path).chunks())
    fields = {name: np.concatenate([chunk.fields[name] for chunk in chunks]) for name in chunks[0].fields}
    return PointCloud(np.concatenate([chunk.xyz for chunk in chunks]), fields)
