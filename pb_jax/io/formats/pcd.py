"""Reads PCD files, and copies them with a prediction.

pypcd4 parses and writes the header. The points are read here, since its reader loads them all, takes a cut-off
file for a complete one, and mixes up the values of a compressed vector field.
"""

import math
import struct
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np

from pb_jax.errors import InputError
from pb_jax.io.cloud import COLOUR, LABEL, PointCloud, spans
from pb_jax.io.encoding import decode
from pb_jax.io.fields import AXES, canonical_names, require_one_label
from pb_jax.io.formats import optional, records
from pb_jax.io.formats.columns import SKIP, check_width
from pb_jax.io.prediction import PredictedFields
from pb_jax.io.streams import LONGEST_LINE, cut_off, read_at, size_of, wrong_count

_HEADER_LINES = 1000
_LZF_RATIO = 88  # the most that LZF can shrink data by


@dataclass(frozen=True)
class _Header:
    meta: Any  # pypcd4's MetaData
    comments: list[str]
    size: int  # bytes
    stored: dict[str, str]  # each field's name in the file, by canonical name
    types: dict[str, np.dtype]


def _read_header(stream: BinaryIO) -> _Header:
    stream.seek(0)
    lines = [""]
    while not lines[-1].startswith("DATA"):
        line = stream.readline(LONGEST_LINE)
        if not line.endswith(b"\n") or len(lines) > _HEADER_LINES:
            raise InputError(f"{stream.name}: not a PCD file, or cut off in its header (it has no DATA line)")
        lines.append(decode(line).strip())
    stored = next((line.split()[1:] for line in lines if line.startswith("FIELDS")), [])
    names, parse = canonical_names(stored), optional("pypcd4", "pcd", stream.name).MetaData.parse_header
    try:
        # COUNT is optional, and older versions differ in nothing that is read here.
        meta = parse(["COUNT" + " 1" * len(stored), *(line for line in lines if not line.startswith("VERSION"))])
    except (ValueError, IndexError) as error:
        cause = " ".join(str(error).splitlines()[1:3]).split(" [")[0] or str(error)
        raise cut_off(stream, f"its PCD header is not valid ({cause})") from error
    check_width(stream.name, sum(meta.count))
    try:
        types = {
            name: np.dtype((f"<{kind.lower()}{size}", (count,) if count > 1 else ()))
            for name, kind, size, count in zip(names, meta.type, meta.size, meta.count, strict=True)
        }
    except (ValueError, TypeError) as error:
        raise cut_off(stream, "FIELDS, SIZE, TYPE and COUNT do not describe the same fields") from error
    if missing := [axis for axis in AXES if axis not in types or types[axis].shape]:
        raise InputError(f"{stream.name}: the points have no {missing[0]} (their fields: {', '.join(stored)})")
    if meta.points != meta.width * meta.height:
        raise cut_off(stream, f"its header promises {meta.points} points, but a grid of {meta.width} × {meta.height}")
    if LABEL in types and types[LABEL].shape:
        raise InputError(f"{stream.name}: the label field holds several values a point")
    require_one_label(stream.name, stored)
    comments = [line for line in lines if line.startswith("#")]
    return _Header(meta, comments, stream.tell(), dict(zip(names, stored, strict=True)), types)


def count_points(stream: BinaryIO) -> int:
    """Return the number of points that the header states, which includes the holes of a depth image."""
    return _read_header(stream).meta.points


def read(stream: BinaryIO) -> Iterator[PointCloud]:
    """Yield the points in chunks, without the holes of a depth image."""
    header = _read_header(stream)
    for columns, _ in _chunks(stream, header):
        real = _real(columns)
        fields = records.split_vectors({name: columns[name][real] for name in columns if header.stored[name] != SKIP})
        for name in ("rgb", "rgba"):  # 0xAARRGGBB, often in the bits of a float
            if name in fields and fields[name].itemsize == 4 and fields.keys().isdisjoint(COLOUR):
                bits = fields.pop(name).view("<u4")
                fields |= {colour: (bits >> 16 - 8 * at).astype(np.uint8) for at, colour in enumerate(COLOUR)}
        yield records.cloud_of(fields)


def _real(columns: Mapping[str, np.ndarray]) -> np.ndarray:
    """Return which rows, [n], are points. PCL marks the holes in a depth image with NaN."""
    return ~(np.isnan(columns["x"]) | np.isnan(columns["y"]) | np.isnan(columns["z"]))


def _chunks(stream: BinaryIO, header: _Header) -> Iterator[tuple[dict[str, np.ndarray], list[str]]]:
    """Yield each chunk's columns, holes included, and its lines if the file is ASCII."""
    dtype, count = records.record_type(header.types, "<"), header.meta.points
    if header.meta.data == "ascii":
        records.check_last_number(stream)
        remaining = records.filled_lines(stream, header.size)
        for rows, lines in records.take_rows(stream, remaining, count, len(header.types)):
            yield records.typed_columns(stream.name, rows, lines, header.types), lines
        records.check_no_more(stream, remaining)
    elif header.meta.data == "binary":
        if count > (held := (size_of(stream) - header.size) // dtype.itemsize):
            raise wrong_count(stream, count, held)
        for _, table in records.read_records(stream, header.size, count, dtype):
            yield {name: table[name] for name in header.types}, []
    else:
        data = _decompressed(stream, header, dtype.itemsize)  # all values of one field, then all of the next
        fields = (dtype.fields or {}).items()
        whole = {name: np.frombuffer(data, each, count, count * offset) for name, (each, offset, *_) in fields}
        for rows in spans(count, dtype.itemsize):
            yield {name: each[rows] for name, each in whole.items()}, []


def _decompressed(stream: BinaryIO, header: _Header, point_size: int) -> bytes:
    compressed, size = struct.unpack("<II", read_at(stream, header.size, 8, "points"))
    if size != header.meta.points * point_size or size > compressed * _LZF_RATIO:
        raise wrong_count(stream, header.meta.points, "another number")
    block, lzf = read_at(stream, header.size + 8, compressed, "points"), optional("lzf", "pcd", stream.name)
    with suppress(ValueError):
        if len(data := lzf.decompress(block, size) or b"") == size:
            return data
    raise cut_off(stream, "its points cannot be decompressed")


def copy(stream: BinaryIO, out: BinaryIO, prediction: PredictedFields) -> None:
    """Write the file to `out` with the prediction. Holes stay in place, and a compressed file becomes plain binary."""
    header = _read_header(stream)
    places = prediction.places(header.types)
    usual = np.dtype("<u4")  # what PCL expects of a label
    new = {prediction.field: records.label_type(header.types.get(prediction.field, usual), prediction.codes)}
    new |= dict.fromkeys(places.values(), np.dtype("<f4"))
    types = header.types | new
    meta = optional("pypcd4", "pcd", stream.name).MetaData(
        fields=[header.stored.get(name, name) for name in types],
        size=[each.base.itemsize for each in types.values()],
        type=[each.base.kind.upper() for each in types.values()],
        count=[math.prod(each.shape) for each in types.values()],
        data="ascii" if header.meta.data == "ascii" else "binary",
        **header.meta.model_dump(include={"width", "height", "viewpoint", "points"}),
    )
    records.write_lines(out, [*header.comments, meta.compose_header().strip()])
    first_column, done = dict(zip(types, np.cumsum([0, *meta.count]).tolist(), strict=False)), 0
    for columns, lines in _chunks(stream, header):
        real = _real(columns)
        changes = {name: columns.get(name, np.zeros(len(real))).astype(dtype) for name, dtype in new.items()}
        if count := int(real.sum()):
            rows = slice(done, done := done + count)
            for name, values in prediction.values(rows, {n: each[real] for n, each in columns.items()}, places).items():
                changes[name][real] = values
        if lines:
            spelt = {first_column[name]: records.as_text(each) for name, each in changes.items()}
            records.write_lines(out, records.edited(map(str.split, lines), spelt))
        else:
            out.write(records.packed(columns | changes, records.record_type(types, "<")))
