"""Reads NumPy's NPY and NPZ files, and copies them with a prediction. Nothing is ever unpickled.

NumPy parses and writes the headers. The values are read here, since `np.load` holds an archive's arrays whole.
"""

import math
import shutil
import tempfile
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import IO, BinaryIO

import numpy as np
from numpy.lib import format as npy

from pb_jax.errors import InputError
from pb_jax.io.cloud import COLOUR, LABEL, PointCloud, spans
from pb_jax.io.fields import AXES, NORMAL, canonical, canonical_names, require_one_label
from pb_jax.io.formats import columns as naming
from pb_jax.io.formats.records import cloud_of, label_type, packed, split_vectors
from pb_jax.io.prediction import PredictedFields, field_taken
from pb_jax.io.streams import cut_off, open_input, size_of

_HEADER_READERS = {(1, 0): npy.read_array_header_1_0, (2, 0): npy.read_array_header_2_0}
_POINTS = ("xyz", "points", "coord", "coords", "coordinates", "pos", "positions", "vertices")
_TRIPLES = dict.fromkeys(["rgb", "color", "colors", "colour", "colours"], COLOUR)
_TRIPLES |= dict.fromkeys(["normal", "normals"], NORMAL)


class _Array:
    """A stored array, of which only the header has been read. `key` is its name in an archive."""

    def __init__(self, name: str, opener: Callable[[], IO[bytes]], size: int, key: str = "") -> None:
        self.name, self.opener, self.key = name, opener, key
        with opener() as stream:
            try:
                self.shape, self.by_column, self.dtype = _HEADER_READERS[npy.read_magic(stream)](stream)
            except (ValueError, KeyError, TypeError, SyntaxError, tokenize.TokenError) as error:
                raise InputError(f"{name}: not a NumPy array of format 1 or 2, or cut off in its header") from error
            self.start = stream.tell()
        self.width = math.prod(self.shape[1:])
        promised = math.prod(map(abs, self.shape)) * self.dtype.itemsize
        if not self.dtype.hasobject and promised != size - self.start:
            raise InputError(
                f"{name}: the file is cut off or damaged: its header promises an array of shape {list(self.shape)} "
                f"and type {self.dtype}, but it holds {size - self.start} bytes"
            )

    def is_table(self) -> bool:
        """Return whether each row can be a point: the array is [N, 3 or more] numbers, or [N] records."""
        if self.dtype.names:
            return len(self.shape) == 1 and not self.dtype.hasobject
        return _is_numeric(self.dtype) and len(self.shape) == 2 and self.width >= len(AXES)

    def columns(self, parts: Sequence[slice]) -> Iterator[list[np.ndarray]]:
        """Yield the columns of each of `parts`, which are consecutive rows from the first on."""
        # Stored by column, each column gets a stream of its own, since a compressed stream cannot go back.
        lanes, row = (self.width, 1) if self.by_column else (1, self.width)
        with ExitStack() as stack:
            streams = [stack.enter_context(self.opener()) for _ in range(lanes)]
            for lane, stream in enumerate(streams):
                stream.seek(self.start + lane * self.shape[0] * self.dtype.itemsize)
            for rows in parts:
                size = (rows.stop - rows.start) * row * self.dtype.itemsize
                if len(data := b"".join(stream.read(size) for stream in streams)) != size * lanes:
                    raise InputError(f"{self.name}: the file is cut off or damaged: it ends inside its points")
                values = np.frombuffer(data, self.dtype)
                if self.dtype.names:
                    yield [values[name] for name in self.dtype.names]
                else:
                    yield list(values.reshape(self.width, -1, order="C" if self.by_column else "F"))


_Fields = dict[_Array, dict[str, int]]  # the arrays with a row for each point, and their fields' columns by name


def count_points(stream: BinaryIO, columns: Sequence[str] | None = None) -> int:
    """Return the number of points that the headers state."""
    with _opened(stream, columns) as (fields, _):
        return _count(fields)


def read(stream: BinaryIO, columns: Sequence[str] | None = None) -> Iterator[PointCloud]:
    """Yield the points in chunks. `columns` names the columns of a plain table."""
    with _opened(stream, columns) as (fields, _):
        yield from (cloud_of(named) for _, named, _ in _chunks(fields))


def copy(stream: BinaryIO, out: BinaryIO, prediction: PredictedFields, columns: Sequence[str] | None = None) -> None:
    """Write the file to `out` with the prediction, as further fields of an NPY file or arrays of an NPZ file."""
    with _opened(stream, columns) as (fields, archive):
        if archive:
            _copy_archive(archive, fields, out, prediction)
        else:
            _copy_table(fields, out, prediction)


@contextmanager
def _opened(stream: BinaryIO, given: Sequence[str] | None) -> Iterator[tuple[_Fields, zipfile.ZipFile | None]]:
    if stream.name.lower().endswith(".npy"):
        table = _Array(stream.name, partial(open_input, Path(stream.name)), size_of(stream))
        yield {table: _table_fields(table, given)}, None
        return
    try:
        with zipfile.ZipFile(stream) as archive:
            yield _archive_fields(stream, archive, given), archive
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, UnicodeDecodeError) as error:
        raise cut_off(stream, f"it is not a whole ZIP archive ({error})") from error


def _count(fields: _Fields) -> int:
    return next(iter(fields)).shape[0]


def _chunks(fields: _Fields) -> Iterator[tuple[slice, dict[str, np.ndarray], list[np.ndarray]]]:
    """Yield each chunk's rows, its fields by name, and all columns of the first array."""
    parts = list(spans(_count(fields), sum(array.width * array.dtype.itemsize for array in fields)))
    for rows, *tables in zip(parts, *(array.columns(parts) for array in fields), strict=True):
        named: dict[str, np.ndarray] = {}
        for table, indices in zip(tables, fields.values(), strict=True):
            named |= {name: table[at] for name, at in indices.items()}
        yield rows, split_vectors(named), tables[0]


def _is_numeric(dtype: np.dtype) -> bool:
    return dtype.base.kind in "biuf"


def _table_fields(table: _Array, given: Sequence[str] | None) -> dict[str, int]:
    """Return the column of each numeric field of the array that holds the points."""
    if table.dtype.hasobject:
        raise naming.NotACloud(f"{table.name}: holds pickled objects, which are never loaded; save an array of numbers")
    if not table.is_table():
        found = f"{list(table.shape)} of {table.dtype}"
        raise naming.NotACloud(f"{table.name}: points are numbers with the shape [N, 3 or more], not {found}")
    if names := table.dtype.names:
        naming.check_width(table.name, sum(math.prod(table.dtype[name].shape) for name in names))
        indices = naming.by_name(table.name, [name if _is_numeric(table.dtype[name]) else "" for name in names])
        if missing := [axis for axis in AXES if axis not in indices or table.dtype[indices[axis]].shape]:
            raise InputError(f"{table.name}: the records have no {missing[0]} (their fields: {', '.join(names)})")
        return indices
    naming.check_width(table.name, table.width, "; is it transposed?")
    if given is not None:
        return naming.as_given(table.name, given, table.width)
    if table.shape[0] <= 0:
        raise InputError(f"{table.name}: the cloud has no points")
    (sample,) = table.columns([slice(0, min(table.shape[0], naming.SAMPLE_ROWS))])
    if usual := naming.usual_names(np.column_stack(sample)):
        return naming.by_name(table.name, usual)
    raise naming.ask_for_columns(table.name, f"nothing says what its {table.width} columns are", table.width)


def _archive_fields(stream: BinaryIO, archive: zipfile.ZipFile, given: Sequence[str] | None) -> _Fields:
    """Find the points among an archive's arrays. Every other array of as many rows gives further fields."""
    arrays = []
    for entry in archive.infolist():
        if entry.header_offset < 0 or entry.flag_bits & 1 or entry.compress_type > zipfile.ZIP_DEFLATED:
            raise cut_off(stream, f"its entry {entry.filename!r} is not as NumPy writes them")
        if (key := entry.filename.removesuffix(".npy")) != entry.filename:
            arrays.append(_Array(f"{stream.name}: {key}", partial(archive.open, entry), entry.file_size, key))
        else:
            archive.open(entry).close()  # compares the two places where its name is stored

    first = _points_array(stream.name, arrays)
    fields = {first: _table_fields(first, given)} if canonical(first.key) != "x" or len(first.shape) != 1 else {}
    axes, count = AXES if fields else (), first.shape[0]
    stored: dict[tuple[_Array, int], str] = {}  # each further field's name, by its array and column
    for array in (each for each in arrays if each not in fields):
        # In Pointcept's layout, unlike elsewhere, `segment` holds classes.
        key, width = LABEL if (first.key, array.key) == ("coord", "segment") else array.key, array.width
        fits = array.shape[:1] == (count,) and len(array.shape) <= 2 and width <= naming.MOST_COLUMNS
        if fits and _is_numeric(array.dtype):
            names = {1: [key], 3: _TRIPLES.get(key.lower())}.get(width)
            stored |= {(array, at): names[at] if names else f"{key}_{at}" for at in range(width)}
        elif canonical(key) == LABEL or (canonical(key) in AXES and not axes):
            raise InputError(f"{array.name}: must be {count} numbers, one a point, not {list(array.shape)}")
    require_one_label(stream.name, stored.values())
    for (array, at), name in zip(stored, canonical_names(stored.values(), axes), strict=True):
        fields.setdefault(array, {})[name] = at  # being later, it wins over a column of the table
    return fields


def _points_array(name: str, arrays: list[_Array]) -> _Array:
    """Return the table of points, or the array `x` if each axis has an array of its own."""
    by_key = {canonical(array.key): array for array in arrays}
    if keys := [key for key in _POINTS if key in by_key]:
        return by_key[keys[0]]
    if all(axis in by_key and len(by_key[axis].shape) == 1 for axis in AXES):
        return by_key["x"]
    if len(tables := [array for array in arrays if array.is_table()]) == 1:
        return tables[0]
    found = ", ".join(f"{array.key} {list(array.shape)}" for array in arrays) or "none"
    raise naming.NotACloud(f"{name}: call the points' array 'xyz', or save 'x', 'y' and 'z' (arrays: {found})")


def _write_header(out: IO[bytes], shape: tuple[int, ...], dtype: np.dtype) -> None:
    npy.write_array_header_2_0(out, {"descr": npy.dtype_to_descr(dtype), "fortran_order": False, "shape": shape})


def _copy_table(fields: _Fields, out: BinaryIO, prediction: PredictedFields) -> None:
    """Write records, since a plain array could neither name the new columns nor give them types of their own."""
    ((table, indices),) = fields.items()
    if table.dtype.names:
        types = {name: table.dtype[name] for name in table.dtype.names}
    else:
        known = {at: name for name, at in indices.items()}
        types = {known.get(at, f"column_{at}"): table.dtype for at in range(table.width)}
    stored = list(types)
    places = prediction.places([*indices, *stored])
    label = stored[indices[prediction.field]] if prediction.field in indices else prediction.field
    if label in types and (prediction.field not in indices or math.prod(types[label].shape) != 1):
        raise field_taken(table.name, label)
    types |= {label: label_type(types.get(label), prediction.codes), **dict.fromkeys(places.values(), np.dtype("f4"))}
    _write_header(out, table.shape[:1], dtype := np.dtype(list(types.items())))
    for rows, named, columns in _chunks(fields):
        values = prediction.values(rows, named, places)
        values[label] = values.pop(prediction.field)
        out.write(packed(dict(zip(stored, columns, strict=True)) | values, dtype))


def _copy_archive(archive: zipfile.ZipFile, fields: _Fields, out: BinaryIO, prediction: PredictedFields) -> None:
    """Write an array for each predicted field, and every other entry byte for byte."""
    keys = [member.removesuffix(".npy") for member in archive.namelist()]
    places = prediction.places([*keys, *(name for indices in fields.values() for name in indices)])
    old = next((array for array in reversed(fields) if list(fields[array]) == [prediction.field]), None)
    if old is None and prediction.field in keys:
        raise field_taken(str(archive.filename), prediction.field)
    types: dict[str, np.dtype] = dict.fromkeys(places.values(), np.dtype("f4"))
    types = {prediction.field: label_type(old.dtype if old else None, prediction.codes), **types}

    with ExitStack() as stack:
        # An archive is written an entry at a time, so the new arrays wait in files beside it.
        waiting = {name: stack.enter_context(tempfile.TemporaryFile(dir=Path(out.name).parent)) for name in types}
        for name, file in waiting.items():
            _write_header(file, old.shape if old and name == prediction.field else (_count(fields),), types[name])
        for rows, named, _ in _chunks(fields):
            for name, values in prediction.values(rows, named, places).items():
                waiting[name].write(values.astype(types[name]).tobytes())

        entries = {member: stack.enter_context(archive.open(member)) for member in archive.namelist()}
        entries |= {f"{old.key if old and name == prediction.field else name}.npy": waiting[name] for name in types}
        target = stack.enter_context(zipfile.ZipFile(out, "w", archive.infolist()[0].compress_type))
        for member, data in entries.items():
            data.seek(0)
            with target.open(member, "w", force_zip64=True) as entry:
                shutil.copyfileobj(data, entry)
