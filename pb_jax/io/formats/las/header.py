"""The header and records of a LAS or LAZ file, as byte offsets.

laspy's own header object will not do for a faithful copy: it re-encodes the records that it knows, shortens
full-length descriptions, reads one extra-bytes record only, and takes a cut-off record for a whole one.
"""

import struct
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import laspy
import numpy as np
from laspy.vlrs.known import ExtraBytesStruct

from pb_jax.errors import InputError
from pb_jax.io.streams import cut_off, read_at, size_of, wrong_count

# The entries of the public header that are needed here: type and byte offset.
_ENTRIES = {
    "encoding": ("<u2", 6),
    "minor": ("u1", 25),
    "header_size": ("<u2", 94),
    "points_start": ("<u4", 96),
    "vlr_count": ("<u4", 100),
    "format": ("u1", 104),
    "point_size": ("<u2", 105),
    "legacy_count": ("<u4", 107),
    "legacy_returns": ("5<u4", 111),
    "scale": ("3<f8", 131),
    "offset": ("3<f8", 155),
    "bounds": ("(3,2)<f8", 179),  # for each axis, the greatest and the least
    "waveform_start": ("<u8", 227),  # from LAS 1.3
    "evlr_start": ("<u8", 235),  # from LAS 1.4, like those below
    "evlr_count": ("<u4", 243),
    "count": ("<u8", 247),
    "returns": ("15<u8", 255),
}
_HEADER = np.dtype(_ENTRIES)  # type: ignore[call-overload]
OLDEST_HEADER_SIZE, HEADER_SIZE = 227, 375
VLR, _EVLR = struct.Struct("<2x16sHH32s"), struct.Struct("<2x16sHQ32s")
LASZIP, EXTRA_BYTES = (b"laszip encoded", 22204), (b"LASF_Spec", 4)
GEOTIFF, GEOTIFF_DOUBLES, WKT = ((b"LASF_Projection", number) for number in (34735, 34736, 2112))
WKT_BIT = 0x10  # of the global encoding
COMPRESSED = 0x80  # a bit of the point format's number
SCAN_ANGLE_STEP = 0.006  # degrees, in point formats 6 to 10
_INTERNAL_WAVEFORMS = 0x02  # a bit of the global encoding


@dataclass(frozen=True)
class Record:
    """A variable-length record, ordinary or extended, as byte offsets into the file."""

    key: tuple[bytes, int]  # user and record id
    start: int
    data_start: int
    stop: int

    def data(self, stream: BinaryIO) -> bytes:
        """Return the bytes after the record's own header."""
        return read_at(stream, self.data_start, self.stop - self.data_start, "records")


@dataclass(frozen=True)
class Header:
    """A file's public header, whose entries it gives by name, and what its records say of the points."""

    raw: bytes  # as far as the version defines it, up to LAS 1.4
    count: int
    point_format: laspy.PointFormat  # the standard dimensions alone
    point_size: int
    extras: list[tuple[int, ExtraBytesStruct]]  # each with its byte offset within a point
    vlrs: list[Record]
    evlrs: list[Record]

    def __getitem__(self, name: str) -> np.ndarray:
        return entries(self.raw)[name]

    @property
    def counted_returns(self) -> int:
        """The sum of the counts by return number, which many writers leave at zero."""
        return int(self["returns"].sum() or self["legacy_returns"].sum())

    def record_data(self, stream: BinaryIO, key: tuple[bytes, int]) -> bytes:
        """Return the data of the first record with `key`, or no bytes."""
        return next((record.data(stream) for record in self.vlrs + self.evlrs if record.key == key), b"")


def is_laz(path: Path | str) -> bool:
    """Return whether a file of this name is to be compressed."""
    return str(path).lower().endswith(".laz")


def column(raw: np.ndarray, offset: int, dtype: np.dtype) -> np.ndarray:
    """Return a view of the value at `offset` in each of the point records `raw`, [n, point size] uint8."""
    return np.ndarray(len(raw), dtype, raw.data, offset, (raw.shape[1],))


def entries(header: bytes | bytearray) -> np.ndarray:
    """Return the header's entries by name. Those that its version lacks are zero; a full bytearray is editable."""
    padded = header if len(header) == HEADER_SIZE else header.ljust(HEADER_SIZE, b"\0")
    return np.frombuffer(padded, _HEADER).reshape(())


def read_header(stream: BinaryIO) -> Header:
    """Read the header and find the records, refusing sizes that do not fit the file."""
    stream.seek(0)
    if stream.read(4) != b"LASF":
        raise InputError(f"{stream.name}: not a LAS or LAZ file (it does not start with 'LASF')")
    head = entries(read_at(stream, 0, OLDEST_HEADER_SIZE, "header"))
    defined = HEADER_SIZE if head["minor"] >= 4 else 235 if head["minor"] == 3 else OLDEST_HEADER_SIZE
    header = read_at(stream, 0, min(defined, int(head["header_size"])), "header")
    head = entries(header)
    format_id, point_size = int(head["format"]) & 0x3F, int(head["point_size"])
    if format_id > 10 or point_size < laspy.PointFormat(format_id).size:
        raise cut_off(stream, f"no point format {format_id} has {point_size} bytes a point")
    if not head["scale"].all():
        raise cut_off(stream, "a coordinate scale is zero")
    if not (np.abs([head["scale"], head["offset"]]) < 1e100).all():
        raise cut_off(stream, "a coordinate scale or offset is not a usable number")

    count, start = int(head["count"] or head["legacy_count"]), int(head["points_start"])
    if int(head["header_size"]) + int(head["vlr_count"]) * VLR.size > start:
        raise cut_off(stream, "its points start inside its header")
    vlrs = _records(stream, VLR, int(head["header_size"]), int(head["vlr_count"]), start)
    evlr_start, evlr_count = int(head["evlr_start"]), int(head["evlr_count"])
    if head["minor"] == 3 and head["encoding"] & _INTERNAL_WAVEFORMS and head["waveform_start"]:
        evlr_start, evlr_count = int(head["waveform_start"]), 1
    stop = min(size_of(stream), evlr_start) if evlr_count else size_of(stream)
    if not head["format"] & COMPRESSED:
        held, rest = divmod(max(0, stop - start), point_size)
        # A writer that was stopped leaves points that its header does not count. Padding is zeros.
        if count > held or (
            held > count and not rest and any(read_at(stream, stop - point_size, point_size, "points"))
        ):
            raise wrong_count(stream, count, held)
    evlrs = _records(stream, _EVLR, evlr_start, evlr_count, size_of(stream))

    point_format = laspy.PointFormat(format_id)
    described = b"".join(record.data(stream) for record in vlrs + evlrs if record.key == EXTRA_BYTES)
    extras = _extras(stream, described, point_format.size, point_size)
    return Header(header, count, point_format, point_size, extras, vlrs, evlrs)


def _records(stream: BinaryIO, form: struct.Struct, start: int, count: int, end: int) -> list[Record]:
    records = []
    for _ in range(count):
        user, number, size, _ = form.unpack(read_at(stream, start, form.size, "variable-length records"))
        stop = start + form.size + size
        if stop > min(end, size_of(stream)):
            raise cut_off(stream, "a variable-length record runs past its end or into its points")
        records.append(Record((user.split(b"\0")[0], number), start, start + form.size, stop))
        start = stop
    return records


def _extras(stream: BinaryIO, described: bytes, offset: int, stop: int) -> list[tuple[int, ExtraBytesStruct]]:
    extras, size = [], ExtraBytesStruct.size()
    for at in range(0, len(described) - size + 1, size):
        extra = ExtraBytesStruct.from_buffer_copy(described, at)
        if extra.data_type > 30:
            raise cut_off(stream, f"its extra bytes have the unknown type {extra.data_type}")
        if offset + extra.dtype().itemsize > stop:
            break  # tools that strip extra bytes often leave their description behind
        extras.append((offset, extra))
        offset += extra.dtype().itemsize
    return extras
