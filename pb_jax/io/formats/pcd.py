"""Reads PCD files, and copies them with a prediction.

pypcd4 parses the header. Its own reader loads the whole body, and takes a cut-off one for complete.
"""

import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np

from pb_jax.errors import InputError
from pb_jax.io.cloud import COLOUR, LABEL, PointCloud, spans
from pb_jax.io.extras import optional
from pb_jax.io.fields import AXES, canonical_names, require_one_label
from pb_jax.io.formats import rows as text
from pb_jax.io.formats.columns import MOST_COLUMNS
from pb_jax.io.formats.records import cloud_of, label_type, packed, read_records, record_type, split_vectors
from pb_jax.io.prediction import Prediction
from pb_jax.io.streams import LONGEST_LINE, cut_off, read_at, size_of, wrong_count

_HEADER_LINES = 1000
_LZF_RATIO = 88  # the most that LZF can shrink data by
_PADDING = "_"


@dataclass(frozen=True)
class Header:
    lines: list[str]
    size: int  # bytes
    count: int  # holes included
    encoding: str
    stored: dict[str, str]  # each field's name in the file, by canonical name
    types: dict[str, np.dtype]


def read_header(stream: BinaryIO) -> Header:
    stream.seek(0)
    lines = [""]
    while not lines[-1].startswith("DATA"):
        line = stream.readline(LONGEST_LINE)
        if not line.endswith(b"\n") or len(lines) > _HEADER_LINES:
            raise InputError(f"{stream.name}: not a PCD file, or cut off in its header (it has no DATA line)")
        lines.append(line.decode("latin-1").strip())
    stored = next((line.split()[1:] for line in lines if line.startswith("FIELDS")), [])
    meta = _parsed(stream, lines, len(stored))
    if sum(meta.count) > MOST_COLUMNS:
        raise InputError(f"{stream.name}: {sum(meta.count)} values a point are more than the limit of {MOST_COLUMNS}")
    try:
        names = canonical_names(stored)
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
    return Header(lines[1:], stream.tell(), meta.points, meta.data.value, dict(zip(names, stored, strict=True)), types)


def _parsed(stream: BinaryIO, lines: list[str], fields: int) -> Any:
    # COUNT is optional, and older versions differ in nothing that is read here.
    lines = ["COUNT" + " 1" * fields, *(line for line in lines if not line.startswith("VERSION"))]
    parse = optional("pypcd4", "pcd", stream.name).MetaData.parse_header
    try:
        return parse(lines)
    except (ValueError, IndexError) as error:
        cause = " ".join(str(error).splitlines()[1:3]).split(" [")[0] or str(error)
        raise cut_off(stream, f"its PCD header is not valid ({cause})") from error


def count_points(stream: BinaryIO) -> int:
    return read_header(stream).count


def read(stream: BinaryIO) -> Iterator[PointCloud]:
    header = read_header(stream)
    for columns, _ in _chunks(stream, header):
        real = _real(columns)
        yield cloud_of(_fields({name: each[real] for name, each in columns.items()}, header))


def _real(columns: Mapping[str, np.ndarray]) -> np.ndarray:
    """[n] bool. PCL marks the holes in a depth image with NaN."""
    return ~(np.isnan(columns["x"]) | np.isnan(columns["y"]) | np.isnan(columns["z"]))


def _fields(columns: Mapping[str, np.ndarray], header: Header) -> dict[str, np.ndarray]:
    fields = split_vectors({name: each for name, each in columns.items() if header.stored[name] != _PADDING})
    for name in ("rgb", "rgba"):  # 0xAARRGGBB, often in the bits of a float
        if name in fields and fields[name].itemsize == 4 and fields.keys().isdisjoint(COLOUR):
            bits = fields.pop(name).view("<u4")
            fields |= {colour: (bits >> 16 - 8 * at).astype(np.uint8) for at, colour in enumerate(COLOUR)}
    return fields


def _chunks(stream: BinaryIO, header: Header) -> Iterator[tuple[dict[str, np.ndarray], list[str]]]:
    """Each chunk's columns, holes included, and its lines if the file is ASCII."""
    dtype = record_type(header.types, "<")
    if header.encoding == "ascii":
        text.check_last_number(stream)
        remaining = text.filled_lines(stream, header.size)
        for rows, lines in text.take_rows(stream, remaining, header.count, len(header.types)):
            yield text.typed_columns(stream.name, rows, lines, header.types), lines
        text.check_no_more(stream, remaining)
    elif header.encoding == "binary":
        if header.count > (held := (size_of(stream) - header.size) // dtype.itemsize):
            raise wrong_count(stream, header.count, held)
        for _, records in read_records(stream, header.size, header.count, dtype):
            yield {name: records[name] for name in header.types}, []
    else:
        data, whole, start = _decompressed(stream, header, dtype.itemsize), {}, 0
        for name, each in header.types.items():  # one field after another
            whole[name] = np.frombuffer(data, each, header.count, start)
            start += header.count * each.itemsize
        for rows in spans(header.count, dtype.itemsize):
            yield {name: each[rows] for name, each in whole.items()}, []


def _decompressed(stream: BinaryIO, header: Header, point_size: int) -> bytes:
    compressed, size = struct.unpack("<II", read_at(stream, header.size, 8, "points"))
    if size != header.count * point_size or size > compressed * _LZF_RATIO:
        raise wrong_count(stream, header.count, "another number")
    block, lzf = read_at(stream, header.size + 8, compressed, "points"), optional("lzf", "pcd", stream.name)
    try:
        data = lzf.decompress(block, size)
    except ValueError:
        data = None
    if data is None or len(data) != size:
        raise cut_off(stream, "its points cannot be decompressed")
    return data


def copy(stream: BinaryIO, out: BinaryIO, prediction: Prediction) -> None:
    """Holes stay in place, so that a depth image keeps its grid. A compressed file becomes plain binary."""
    header = read_header(stream)
    places = prediction.places(header.types)
    usual = np.dtype("<u4")  # what PCL expects of a label
    code_type = label_type(header.types.get(prediction.field, usual), prediction.written_codes)
    types = header.types | {prediction.field: code_type}
    types |= dict.fromkeys(places.values(), np.dtype("<f4"))
    text.write_lines(out, _changed_header(header, types))
    starts = np.cumsum([0, *(each.itemsize // each.base.itemsize for each in types.values())]).tolist()
    indices, done = dict(zip(types, starts, strict=False)), 0
    for columns, lines in _chunks(stream, header):
        real, changes = _real(columns), {}
        for name in [prediction.field, *places.values()]:
            changes[name] = columns.get(name, np.zeros(len(real))).astype(types[name])
        if count := int(real.sum()):
            rows = slice(done, done := done + count)
            for name, values in prediction.values(rows, {n: each[real] for n, each in columns.items()}, places).items():
                changes[name][real] = values
        if lines:
            spelt = {indices[name]: text.as_text(each) for name, each in changes.items()}
            text.write_lines(out, text.edited(map(str.split, lines), spelt))
        else:
            out.write(packed(columns | changes, record_type(types, "<")))


def _changed_header(header: Header, types: Mapping[str, np.dtype]) -> Iterator[str]:
    for line in header.lines:
        if line.startswith("FIELDS"):
            yield " ".join(["FIELDS", *(header.stored.get(name, name) for name in types)])
            yield " ".join(["SIZE", *(str(each.base.itemsize) for each in types.values())])
            yield " ".join(["TYPE", *(each.base.kind.upper() for each in types.values())])
            yield " ".join(["COUNT", *(str(each.itemsize // each.base.itemsize) for each in types.values())])
        elif line.startswith("DATA"):
            yield "DATA ascii" if header.encoding == "ascii" else "DATA binary"
        elif not line.startswith(("SIZE", "TYPE", "COUNT")):
            yield line
