"""Reads PLY files, writes new ones, and copies them with a prediction."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import BinaryIO

import numpy as np

from pb_jax.errors import InputError
from pb_jax.io.cloud import COLOUR, LABEL, PointCloud
from pb_jax.io.fields import AXES, LazyFields
from pb_jax.io.ply_body import binary_vertices, parse_vertices, record_type, text_rows, vertex_bytes
from pb_jax.io.ply_header import Header, property_line, read_header
from pb_jax.io.prediction import Prediction
from pb_jax.io.streams import copy_bytes, size_of
from pb_jax.io.summary import Column, Summary

_WELL_KNOWN = {*AXES, *COLOUR, "alpha", "nx", "ny", "nz"}
_INT32 = np.iinfo(np.int32)


def count_points(stream: BinaryIO) -> int:
    return read_header(stream).vertex.count


def read(stream: BinaryIO) -> Iterator[PointCloud]:
    header = read_header(stream)
    if header.order:
        start, _ = vertex_bytes(stream, header)
        for _, records in binary_vertices(stream, header, start):
            yield _cloud({name: records[name] for name in header.properties})
    else:
        for element, rows, lines in text_rows(stream, header):
            if element is header.vertex:
                yield _cloud(parse_vertices(stream.name, header, rows, lines))


def _cloud(columns: dict[str, np.ndarray]) -> PointCloud:
    xyz = np.stack([columns.pop(axis) for axis in AXES], axis=1, dtype=np.float64)
    native = {name: partial(each.astype, each.dtype.newbyteorder("=")) for name, each in columns.items()}
    return PointCloud(xyz, LazyFields(native))


def check_codes(target: Path, codes: Iterable[int]) -> None:
    if beyond := [code for code in codes if not _INT32.min <= code <= _INT32.max]:
        raise InputError(f"{target}: the class code {beyond[0]} does not fit the 32 bits of a PLY integer")


def write(out: BinaryIO, target: Path, summary: Summary, chunks: Iterable[PointCloud]) -> None:
    """A binary file with double-precision coordinates."""
    if LABEL in summary.columns:
        check_codes(target, summary.columns[LABEL].whole or ())
    types: dict[str, np.dtype] = dict.fromkeys(AXES, np.dtype(np.float64))
    types |= {name: _storable(column) for name, column in summary.columns.items()}
    lines = [b"ply", b"format binary_little_endian 1.0", b"element vertex %d" % summary.count]
    lines += [property_line(_stored(name), dtype) for name, dtype in types.items()]
    out.write(b"\n".join([*lines, b"end_header\n"]))
    for chunk in chunks:
        out.write(_packed({**dict(zip(AXES, chunk.xyz.T, strict=True)), **chunk.fields}, types, "<"))


def _storable(column: Column) -> np.dtype:
    if column.dtype.kind == "f" or column.dtype.itemsize < 8:
        return column.dtype
    return np.dtype(np.int32 if column.fits(_INT32.min, _INT32.max) else np.float64)  # PLY has no int64


def _stored(name: str) -> str:
    # CloudCompare's command line loads other properties only under this prefix.
    return name if name in _WELL_KNOWN else f"scalar_{name}"


def _packed(columns: Mapping[str, np.ndarray], types: Mapping[str, np.dtype], order: str) -> memoryview:
    records = np.empty(len(columns["x"]), record_type(types, order))
    for name in types:
        records[name] = columns[name]
    return records.view(np.uint8).data


def copy(stream: BinaryIO, out: BinaryIO, prediction: Prediction) -> None:
    """The file in its own encoding, with the prediction in place of or after the vertex properties."""
    header = read_header(stream)
    foreign = [name for name, each in header.properties.items() if (each.name, each.dtype) != (_stored(name), "f4")]
    places = prediction.places(foreign)
    types = header.types | {prediction.field: _label_type(header.types.get(prediction.field), prediction.codes)}
    types |= dict.fromkeys(places.values(), np.dtype(np.float32))
    out.write(_changed_header(header, types))
    if header.order:
        start, stop = vertex_bytes(stream, header)
        copy_bytes(stream, out, header.size, start)
        for rows, records in binary_vertices(stream, header, start):
            columns = {name: records[name] for name in header.properties}
            out.write(_packed(columns | prediction.values(rows, columns, places), types, header.order))
        copy_bytes(stream, out, stop, size_of(stream))
    else:
        for element, rows, lines in text_rows(stream, header):
            if element is header.vertex:
                columns = parse_vertices(stream.name, header, rows, lines)
                out.writelines(_changed_lines(lines, list(types), prediction.values(rows, columns, places)))
            else:
                out.writelines(line + b"\n" for line in lines)


def _label_type(present: np.dtype | None, codes: Sequence[int]) -> np.dtype:
    wanted = np.array(codes, np.int64)
    if present is not None and (wanted.astype(present) == wanted).all():
        return present
    return np.dtype(np.int32)


def _changed_header(header: Header, types: Mapping[str, np.dtype]) -> bytes:
    lines = list(header.lines)
    for name, each in header.properties.items():
        if types[name] != each.dtype:
            lines[each.line] = property_line(each.name, types[name])
    end = header.vertex.properties[-1].line + 1
    lines[end:end] = [property_line(_stored(name), types[name]) for name in types if name not in header.properties]
    return b"\n".join([*lines, b""])


def _changed_lines(lines: list[bytes], names: list[str], fields: Mapping[str, np.ndarray]) -> Iterator[bytes]:
    """Edits the text, so that the other values keep their digits."""
    changes = sorted((names.index(name), b"%.9g" if fields[name].dtype.kind == "f" else b"%d", name) for name in fields)
    for row, line in enumerate(lines):
        words = line.split()
        for index, form, name in changes:
            words[index : index + 1] = [form % fields[name][row]]
        yield b" ".join(words) + b"\n"
