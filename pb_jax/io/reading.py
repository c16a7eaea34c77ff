"""Turns files and arrays into sources."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from pb_jax.errors import InputError
from pb_jax.io.checks import checked, require_points
from pb_jax.io.cloud import LABEL, PointCloud, Source, spans
from pb_jax.io.fields import AXES, canonical_names, require_one_label
from pb_jax.io.formats import column_keywords, format_of, module_of
from pb_jax.io.options import DEFAULT_OPTIONS, ReadOptions
from pb_jax.io.streams import open_input


def stored_source(path: Path, columns: Sequence[str] | None = None) -> Source:
    """As `file_source`, but in the file's own units."""
    module, keywords = module_of(path), column_keywords(path, columns)
    with open_input(path) as stream:
        require_points(str(path), module.count_points(stream, **keywords))

    def chunks() -> Iterator[PointCloud]:
        with open_input(path) as stream:
            yield from checked(str(path), module.read(stream, **keywords))

    return Source(str(path), chunks, (path,), format=format_of(path))


def file_source(path: Path, options: ReadOptions = DEFAULT_OPTIONS) -> Source:
    """A file's points in metres. Its header is checked now, and its points as they are read.

    `columns` names the columns of a text file or a plain NumPy array, in order; `_` skips one.
    """
    path = Path(path)
    stored, scale = stored_source(path, options.columns), options.metres_per_unit
    return _in_metres(stored, _metres_per_unit(path, options.columns) if scale is None else scale, options)


def _in_metres(stored: Source, scale: np.ndarray | None, options: ReadOptions) -> Source:
    def convert(chunk: PointCloud) -> PointCloud:
        xyz = chunk.xyz if scale is None or (scale == 1).all() else chunk.xyz * scale
        return PointCloud(options.to_model_axes(xyz), chunk.fields)

    return replace(stored, chunks=lambda: map(convert, stored.chunks()), options=options)


def _metres_per_unit(path: Path, columns: Sequence[str] | None = None) -> np.ndarray:
    if format_of(path) not in ("las", "text"):
        return np.ones(3)
    with open_input(path) as stream:
        return module_of(path).metres_per_unit(stream, **column_keywords(path, columns))


def array_source(cloud: PointCloud, name: str = "array", options: ReadOptions = DEFAULT_OPTIONS) -> Source:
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

    stored = Source(name, lambda: checked(name, map(chunk, spans(len(xyz)))))
    return _in_metres(stored, options.metres_per_unit, options)


def _numeric(name: str, field: str, values: np.ndarray) -> np.ndarray:
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise InputError(f"{name}: the rows of {field!r} differ in length") from error
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name}: {field!r} must hold numbers, not {array.dtype}")
    return array


def read_cloud(
    path: Path, columns: str | Sequence[str] | None = None, *, up: str | None = None, units: str | None = None
) -> PointCloud:
    """A whole file, in memory and in metres: the very points that the model sees."""
    chunks = list(file_source(path, ReadOptions(columns, up, units)).chunks())
    fields = {name: np.concatenate([chunk.fields[name] for chunk in chunks]) for name in chunks[0].fields}
    return PointCloud(np.concatenate([chunk.xyz for chunk in chunks]), fields)
