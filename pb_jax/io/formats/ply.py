"""Reads PLY files, writes new ones, and copies them with a prediction."""

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

import numpy as np

from pb_jax.errors import InputError
from pb_jax.io import units
from pb_jax.io.cloud import COLOUR, PointCloud
from pb_jax.io.fields import AXES, NORMAL
from pb_jax.io.formats import records
from pb_jax.io.formats.ply_body import binary_vertices, text_rows, vertex_bytes
from pb_jax.io.formats.ply_header import Header, property_line, read_header
from pb_jax.io.formats.summary import Column, Summary
from pb_jax.io.prediction import PredictedFields
from pb_jax.io.streams import copy_bytes, size_of

_WELL_KNOWN = {*AXES, *COLOUR, *NORMAL, "alpha"}
_INT32 = np.iinfo(np.int32)
_UNITS = re.compile(rb"comment metres_per_unit" + rb" (\d+\.?\d*(?:e-\d\d)?)" * 3)


def count_points(stream: BinaryIO) -> int:
    """Return the number of vertices that the header states."""
    return read_header(stream).vertex.count


def stated_crs(stream: BinaryIO) -> list[units.Crs]:
    """Return the units that `write` left in a comment."""
    matches = map(_UNITS.fullmatch, read_header(stream).lines)
    return [units.Crs(float(match[1]), float(match[2]), float(match[3])) for match in matches if match]


def read(stream: BinaryIO) -> Iterator[PointCloud]:
    """Yield the vertices in chunks."""
    header = read_header(stream)
    if header.order:
        chunks = (columns for _, columns in binary_vertices(stream, header, vertex_bytes(stream, header)[0]))
    else:
        vertices = ((rows, lines) for element, rows, lines in text_rows(stream, header) if element is header.vertex)
        chunks = (records.typed_columns(stream.name, rows, lines, header.types) for rows, lines in vertices)
    return map(records.cloud_of, chunks)


def check_codes(target: Path, codes: Iterable[float]) -> None:
    """Refuse class codes that PLY cannot hold."""
    if beyond := [code for code in codes if not _INT32.min <= code <= _INT32.max]:
        raise InputError(f"{target}: the class code {beyond[0]} does not fit the 32 bits of a PLY integer")


def write(out: BinaryIO, target: Path, summary: Summary, chunks: Iterable[PointCloud]) -> None:
    """Write a binary file with double-precision coordinates, and their unit in a comment unless it is the metre."""
    types: dict[str, np.dtype] = dict.fromkeys(AXES, np.dtype(np.float64))
    types |= {name: _storable(name, column) for name, column in summary.columns.items()}
    lines = [b"ply", b"format binary_little_endian 1.0"]
    size, _ = units.true_scale(summary.crs, (summary.low + summary.high)[:2] / 2)
    lines += [b"comment metres_per_unit %r %r %r" % tuple(size.tolist())] if (size != 1).any() else []
    lines += [b"element vertex %d" % summary.count]
    lines += [property_line(_stored(name), dtype) for name, dtype in types.items()]
    out.write(b"\n".join([*lines, b"end_header\n"]))
    for chunk in chunks:
        out.write(
            records.packed(
                {**dict(zip(AXES, chunk.xyz.T, strict=True)), **chunk.fields}, records.record_type(types, "<")
            )
        )


def _storable(name: str, column: Column) -> np.dtype:
    if name in COLOUR and column.dtype.itemsize > 2 and column.fits(0, 65535) and not column.fits(0, 1):
        return np.dtype(np.uint8 if column.fits(0, 255) else np.uint16)  # viewers take floats to run from 0 to 1
    if column.dtype.kind == "f" or column.dtype.itemsize < 8:
        return column.dtype
    return np.dtype(np.int32 if column.fits(_INT32.min, _INT32.max) else np.float64)  # PLY has no int64


def _stored(name: str) -> str:
    # CloudCompare's command line loads other properties only under this prefix.
    return name if name in _WELL_KNOWN else f"scalar_{name}"


def replaceable_fields(stream: BinaryIO) -> set[str]:
    """Return the fields that an earlier prediction may have left."""
    properties = read_header(stream).properties
    return {name for name, each in properties.items() if (each.name, each.dtype) == (_stored(name), "f4")}


def copy(stream: BinaryIO, out: BinaryIO, prediction: PredictedFields) -> None:
    """Write the file in its own encoding, with the prediction in place of or after the vertex properties."""
    header = read_header(stream)
    places = prediction.places(header.properties.keys() - replaceable_fields(stream))
    types = header.types | {prediction.field: records.label_type(header.types.get(prediction.field), prediction.codes)}
    types |= dict.fromkeys(places.values(), np.dtype(np.float32))
    out.write(_changed_header(header, types))
    if header.order:
        start, stop = vertex_bytes(stream, header)
        copy_bytes(stream, out, header.size, start)
        for rows, columns in binary_vertices(stream, header, start):
            out.write(
                records.packed(
                    columns | prediction.values(rows, columns, places), records.record_type(types, header.order)
                )
            )
        copy_bytes(stream, out, stop, size_of(stream))
    else:
        for element, rows, lines in text_rows(stream, header):
            if element is header.vertex:
                columns = records.typed_columns(stream.name, rows, lines, header.types)
                values = prediction.values(rows, columns, places)
                changes = {list(types).index(name): records.as_text(each) for name, each in values.items()}
                records.write_lines(out, records.edited(map(str.split, lines), changes))
            else:
                records.write_lines(out, lines)


def _changed_header(header: Header, types: Mapping[str, np.dtype]) -> bytes:
    lines = list(header.lines)
    for name, each in header.properties.items():
        if types[name] != each.dtype:
            lines[each.line] = property_line(each.name, types[name])
    end = header.vertex.properties[-1].line + 1
    lines[end:end] = [property_line(_stored(name), types[name]) for name in types if name not in header.properties]
    return b"\n".join([*lines, b""])
