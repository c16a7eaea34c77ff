"""Reads NumPy arrays of points, and copies them with a prediction. Nothing is ever unpickled."""

import math
import tokenize
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import IO, BinaryIO

import numpy as np
from numpy.lib import format as npy_format

from pb_jax.errors import InputError
from pb_jax.io.cloud import PointCloud, spans
from pb_jax.io.fields import AXES
from pb_jax.io.formats.columns import (
    MOST_COLUMNS,
    SAMPLE_ROWS,
    NotACloud,
    ask_for_columns,
    given_names,
    indexed,
    usual_names,
)
from pb_jax.io.formats.records import cloud_of, label_type, packed, split_vectors
from pb_jax.io.prediction import Prediction, field_taken
from pb_jax.io.streams import size_of

_HEADER_READERS = {(1, 0): npy_format.read_array_header_1_0, (2, 0): npy_format.read_array_header_2_0}


@dataclass(frozen=True)
class Array:
    """An array in the NPY format, alone in a file or in an archive."""

    name: str  # for messages
    opener: Callable[[], IO[bytes]]
    start: int  # of the data, in bytes
    shape: tuple[int, ...]
    dtype: np.dtype
    by_column: bool

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize

    def chunks(self, parts: Sequence[slice]) -> Iterator[np.ndarray]:
        """The consecutive rows `parts`, from the first on. The array has at most two axes."""
        # Stored by column, each column gets a stream of its own: a compressed one cannot go back.
        lanes = self.shape[1] if self.by_column and len(self.shape) == 2 else 1
        with ExitStack() as stack:
            streams = [stack.enter_context(self.opener()) for _ in range(lanes)]
            for lane, stream in enumerate(streams):
                stream.seek(self.start + lane * self.shape[0] * self.dtype.itemsize)
            for rows in parts:
                count = rows.stop - rows.start
                size = count * self.row_bytes // lanes
                if len(data := b"".join(stream.read(size) for stream in streams)) != size * lanes:
                    raise InputError(f"{self.name}: the file is cut off or damaged: it ends inside its points")
                yield np.frombuffer(data, self.dtype).reshape(count, *self.shape[1:], order="F" if lanes > 1 else "C")


def open_array(name: str, opener: Callable[[], IO[bytes]], size: int) -> Array:
    with opener() as stream:
        try:
            shape, by_column, dtype = _HEADER_READERS[npy_format.read_magic(stream)](stream)
        except (ValueError, KeyError, TypeError, SyntaxError, tokenize.TokenError) as error:
            raise InputError(f"{name}: not a NumPy array of format 1 or 2, or cut off in its header") from error
        array = Array(name, opener, stream.tell(), shape, dtype, by_column)
    if not dtype.hasobject and (min(shape, default=0) < 0 or math.prod(shape) * dtype.itemsize != size - array.start):
        raise InputError(
            f"{name}: the file is cut off or damaged: its header promises an array of shape {list(shape)} "
            f"and type {dtype}, but it holds {size - array.start} bytes"
        )
    return array


def is_numeric(dtype: np.dtype) -> bool:
    return dtype.base.kind in "biuf"


def is_table(array: Array) -> bool:
    """Whether it can be a point a row: [N, 3 or more] numbers, or [N] records."""
    if array.dtype.names:
        return len(array.shape) == 1 and not array.dtype.hasobject
    return is_numeric(array.dtype) and len(array.shape) == 2 and array.shape[1] >= len(AXES)


def table_columns(array: Array, given: Sequence[str] | None) -> dict[str, int]:
    """The column of each numeric field, by canonical name."""
    if array.dtype.hasobject:
        raise NotACloud(f"{array.name}: holds pickled objects, which are never loaded; save an array of numbers")
    if not is_table(array):
        found = f"{list(array.shape)} of {array.dtype}"
        raise NotACloud(f"{array.name}: points are an array of numbers with the shape [N, 3 or more], not {found}")
    if names := array.dtype.names:
        columns = indexed(array.name, [name if is_numeric(array.dtype[name]) else "" for name in names])
        if missing := [axis for axis in AXES if axis not in columns or array.dtype[columns[axis]].shape]:
            raise InputError(f"{array.name}: the records have no {missing[0]} (their fields: {', '.join(names)})")
        width = sum(math.prod(array.dtype[name].shape) for name in names)
    else:
        width = array.shape[1]
    if width > MOST_COLUMNS:
        raise InputError(f"{array.name}: {width} columns are more than the limit of {MOST_COLUMNS}; is it transposed?")
    if names:
        return columns
    if given is None and array.shape[0]:
        (sample,) = array.chunks([slice(0, min(array.shape[0], SAMPLE_ROWS))])
        with np.errstate(invalid="ignore", over="ignore"):
            given = usual_names(sample.astype(np.float64))
        if given is None:
            raise ask_for_columns(array.name, f"nothing says what its {width} columns are", width)
    return given_names(array.name, given, width) if given is not None else {}


def all_columns(table: np.ndarray) -> list[np.ndarray]:
    return [table[name] for name in table.dtype.names] if table.dtype.names else list(table.T)


def named_columns(table: np.ndarray, columns: dict[str, int]) -> dict[str, np.ndarray]:
    values = all_columns(table)
    return split_vectors({name: values[at] for name, at in columns.items()})


def write_header(out: IO[bytes], shape: tuple[int, ...], dtype: np.dtype) -> None:
    header = {"descr": npy_format.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
    npy_format.write_array_header_2_0(out, header)


def _array(stream: BinaryIO) -> Array:
    return open_array(stream.name, lambda: Path(stream.name).open("rb"), size_of(stream))


def count_points(stream: BinaryIO, columns: Sequence[str] | None = None) -> int:
    table_columns(array := _array(stream), columns)
    return array.shape[0]


def read(stream: BinaryIO, columns: Sequence[str] | None = None) -> Iterator[PointCloud]:
    named = table_columns(array := _array(stream), columns)
    for table in array.chunks(list(spans(array.shape[0], array.row_bytes))):
        yield cloud_of(named_columns(table, named))


def copy(stream: BinaryIO, out: BinaryIO, prediction: Prediction, columns: Sequence[str] | None = None) -> None:
    """An array of records: a plain one could neither name the new columns nor give them types of their own."""
    named = table_columns(array := _array(stream), columns)
    if array.dtype.names:
        types = {name: array.dtype[name] for name in array.dtype.names}
    else:
        known = {at: name for name, at in named.items()}
        types = {known.get(at, f"column_{at}"): array.dtype for at in range(array.shape[1])}
    stored = list(types)
    places = prediction.places([*named, *stored])
    label = stored[named[prediction.field]] if prediction.field in named else prediction.field
    if label in types and (prediction.field not in named or math.prod(types[label].shape) != 1):
        raise field_taken(stream.name, label)
    types |= {label: label_type(types.get(label), prediction.codes), **dict.fromkeys(places.values(), np.dtype("f4"))}
    dtype, parts = np.dtype(list(types.items())), list(spans(array.shape[0], array.row_bytes))
    write_header(out, array.shape[:1], dtype)
    for rows, table in zip(parts, array.chunks(parts), strict=True):
        values = prediction.values(rows, named_columns(table, named), places)
        values[label] = values.pop(prediction.field)
        out.write(packed(dict(zip(stored, all_columns(table), strict=True)) | values, dtype))
