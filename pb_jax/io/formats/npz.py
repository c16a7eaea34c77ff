"""Reads NumPy archives with an array for each field, and copies them with a prediction."""

import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, BinaryIO

import numpy as np

from pb_jax.errors import InputError
from pb_jax.io.cloud import COLOUR, PointCloud, spans
from pb_jax.io.fields import AXES, NORMAL, canonical, canonical_names, require_one_label
from pb_jax.io.formats.columns import MOST_COLUMNS, NotACloud
from pb_jax.io.formats.npy import Array, is_numeric, is_table, named_columns, open_array, table_columns, write_header
from pb_jax.io.formats.records import cloud_of, label_type
from pb_jax.io.prediction import Prediction, field_taken
from pb_jax.io.streams import cut_off, size_of

_POINTS = ("xyz", "points", "coord", "coords", "coordinates", "pos", "positions", "vertices")
_TRIPLES = dict.fromkeys(["rgb", "color", "colors", "colour", "colours"], COLOUR)
_TRIPLES |= dict.fromkeys(["normal", "normals"], NORMAL)
_DEFLATE_RATIO = 1032  # the most that deflate can shrink data by


@dataclass(frozen=True)
class Contents:
    archive: zipfile.ZipFile
    count: int
    arrays: dict[str, Array]  # those with a row for each point, by their names in the archive
    columns: dict[str, dict[str, int]]  # for each of them, the column of each field by canonical name

    def chunks(self) -> Iterator[tuple[slice, dict[str, np.ndarray]]]:
        parts = list(spans(self.count, sum(array.row_bytes for array in self.arrays.values())))
        for rows, *tables in zip(parts, *(array.chunks(parts) for array in self.arrays.values()), strict=True):
            fields: dict[str, np.ndarray] = {}
            for member, table in zip(self.arrays, tables, strict=True):
                table = table if table.dtype.names else table.reshape(len(table), -1)
                fields |= named_columns(table, self.columns[member])
            yield rows, fields


@contextmanager
def _opened(stream: BinaryIO, given: Sequence[str] | None) -> Iterator[Contents]:
    try:
        with zipfile.ZipFile(stream) as archive:
            yield _contents(stream, archive, given)
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, UnicodeDecodeError) as error:
        raise cut_off(stream, f"it is not a whole ZIP archive ({error})") from error


def _contents(stream: BinaryIO, archive: zipfile.ZipFile, given: Sequence[str] | None) -> Contents:
    arrays = {}
    for entry in archive.infolist():
        usual = entry.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) and not entry.flag_bits & 1
        inside = 0 <= entry.header_offset <= size_of(stream) - entry.compress_size
        if not (usual and inside and entry.file_size <= _DEFLATE_RATIO * entry.compress_size):
            raise cut_off(stream, f"its entry {entry.filename!r} is not as NumPy writes them")
        if entry.filename.endswith(".npy"):
            name = f"{stream.name}: {entry.filename.removesuffix('.npy')}"
            arrays[entry.filename] = open_array(name, partial(archive.open, entry), entry.file_size)
        else:
            archive.open(entry).close()  # compares the two places where its name is stored

    keys = {canonical(member.removesuffix(".npy")): member for member in arrays}
    tables = [member for member, array in arrays.items() if is_table(array)]
    table = next((keys[key] for key in _POINTS if key in keys), None)
    if table is None and not all(axis in keys and len(arrays[keys[axis]].shape) == 1 for axis in AXES):
        if len(tables) != 1:
            found = ", ".join(f"{member[:-4]} {list(array.shape)}" for member, array in arrays.items()) or "none"
            raise NotACloud(f"{stream.name}: call the points' array 'xyz', or save 'x', 'y' and 'z' (arrays: {found})")
        (table,) = tables
    columns = {} if table is None else {table: table_columns(arrays[table], given)}
    count = arrays[table or keys["x"]].shape[0]

    stored: dict[tuple[str, int], str] = {}  # each further field's name, by its array and column
    for member, array in arrays.items():
        key, width = member.removesuffix(".npy"), array.shape[1] if len(array.shape) == 2 else 1
        fits = array.shape[:1] == (count,) and len(array.shape) <= 2 and is_numeric(array.dtype)
        if member != table and fits and width <= MOST_COLUMNS:
            names = _TRIPLES.get(key.lower()) if width == 3 else [key] if width == 1 else None
            stored |= {(member, at): names[at] if names else f"{key}_{at}" for at in range(width)}
        elif member != table and canonical(key) in ("label", *([] if table else AXES)):
            raise InputError(f"{array.name}: must be {count} numbers, one a point, not {list(array.shape)}")
    require_one_label(stream.name, stored.values())
    for (member, at), name in zip(stored, canonical_names(stored.values(), AXES if table else ()), strict=True):
        columns.setdefault(member, {})[name] = at  # being later, it wins over a column of the table
    return Contents(archive, count, {member: arrays[member] for member in columns}, columns)


def count_points(stream: BinaryIO, columns: Sequence[str] | None = None) -> int:
    with _opened(stream, columns) as contents:
        return contents.count


def read(stream: BinaryIO, columns: Sequence[str] | None = None) -> Iterator[PointCloud]:
    with _opened(stream, columns) as contents:
        for _, fields in contents.chunks():
            yield cloud_of(fields)


def copy(stream: BinaryIO, out: BinaryIO, prediction: Prediction, columns: Sequence[str] | None = None) -> None:
    """Every other entry byte for byte, and an array for each predicted field."""
    with _opened(stream, columns) as contents, ExitStack() as stack:
        entries = contents.archive.infolist()
        keys = [entry.filename.removesuffix(".npy") for entry in entries]
        places = prediction.places([*keys, *(name for each in contents.columns.values() for name in each)])
        members = {name: f"{name}.npy" for name in [prediction.field, *places.values()]}
        if own := [member for member, held in contents.columns.items() if list(held) == [prediction.field]]:
            members[prediction.field] = own[-1]
        elif prediction.field in keys:
            raise field_taken(stream.name, prediction.field)
        old = contents.arrays.get(members[prediction.field])
        types: dict[str, np.dtype] = dict.fromkeys(members, np.dtype(np.float32))
        types[prediction.field] = label_type(old.dtype if old else None, prediction.codes)

        # An archive is written an entry at a time, so the new arrays wait in files beside it.
        spools = {name: stack.enter_context(tempfile.TemporaryFile(dir=Path(out.name).parent)) for name in members}
        for name, spool in spools.items():
            write_header(spool, old.shape if old and name == prediction.field else (contents.count,), types[name])
        for rows, fields in contents.chunks():
            for name, values in prediction.values(rows, fields, places).items():
                spools[name].write(values.astype(types[name]).tobytes())

        with zipfile.ZipFile(out, "w", entries[0].compress_type) as archive:
            for entry in entries:
                if entry.filename not in members.values():
                    with contents.archive.open(entry) as data:
                        _store(archive, entry.filename, data)
            for name, spool in spools.items():
                spool.seek(0)
                _store(archive, members[name], spool)


def _store(archive: zipfile.ZipFile, member: str, data: IO[bytes]) -> None:
    with archive.open(member, "w", force_zip64=True) as entry:
        shutil.copyfileobj(data, entry)
