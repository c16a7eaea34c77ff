"""Copies a LAS or LAZ file byte for byte, apart from the prediction and what has to move for it."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

import laspy
import lazrs
import numpy as np
from laspy.vlrs.known import ExtraBytesStruct

from pb_jax.errors import InputError
from pb_jax.io.cloud import LABEL
from pb_jax.io.encoding import decode
from pb_jax.io.formats.las import header as las
from pb_jax.io.formats.las.header import EXTRA_BYTES, HEADER_SIZE, LASZIP, Header, column, entries, is_laz, read_header
from pb_jax.io.formats.las.points import field_decoders, raw_points, standard_part
from pb_jax.io.prediction import PredictedFields
from pb_jax.io.streams import copy_bytes, read_at

_WITH_8_BIT_CLASSES = {0: 6, 1: 6, 2: 7, 3: 7, 4: 9, 5: 10}
_EXTRA_TYPES = {np.dtype(np.uint8): 1, np.dtype(np.int32): 6, np.dtype(np.float32): 9}


def check_copy(stream: BinaryIO, target: Path, codes: Sequence[int]) -> None:
    """Refuse a copy whose classification cannot hold `codes`, or that would lose data by being compressed."""
    header = read_header(stream)
    _point_format_for(stream, header, codes)
    # lazrs 0.8 garbles the waveform fields of points that alternate between scanner channels.
    if is_laz(target) and header.point_format.id in (9, 10):
        channel_of = field_decoders(header)["scanner_channel"]
        if len({each for _, raw in raw_points(stream, header) for each in np.unique(channel_of(raw))}) > 1:
            raise InputError(
                f"{stream.name}: waveform fields from several scanner channels cannot be compressed "
                "without loss; write a .las file"
            )


def replaceable_fields(stream: BinaryIO) -> set[str]:
    """Return the fields that an earlier prediction may have left."""
    return set(_bare_floats(read_header(stream)))


def _bare_floats(header: Header) -> dict[str, int]:
    """Return the offset of each float32 extra without options: what a prediction writes, unlike a scanner."""
    bare = (_EXTRA_TYPES[np.dtype(np.float32)], 0)
    return {decode(extra.name): offset for offset, extra in header.extras if (extra.data_type, extra.options) == bare}


def _point_format_for(stream: BinaryIO, header: Header, codes: Sequence[int]) -> laspy.PointFormat:
    """Return the file's own point format if it holds the codes, or else its LAS 1.4 counterpart."""
    old = header.point_format
    if old.id not in _WITH_8_BIT_CLASSES or max(codes, default=0) <= 31:
        return old
    if header.record_data(stream, las.GEOTIFF) and not header.record_data(stream, las.WKT):
        raise InputError(
            f"{stream.name}: point format {old.id} holds class codes up to 31, not {max(codes)}, and the "
            "newer formats do not allow this file's GeoTIFF coordinate system; use --field, convert it to LAS 1.4 "
            f"point format {_WITH_8_BIT_CLASSES[old.id]} with a WKT coordinate system, or write a .ply file"
        )
    return laspy.PointFormat(_WITH_8_BIT_CLASSES[old.id])


def copy(stream: BinaryIO, out: BinaryIO, prediction: PredictedFields) -> None:
    """Write the file to `out` with the prediction, compressed if that is named .laz."""
    header, compress = read_header(stream), is_laz(out.name)
    point_format = _point_format_for(stream, header, prediction.codes if prediction.field == LABEL else ())
    places, slots, added = _place(header, prediction)
    shift = point_format.size - header.point_format.size
    point_size = max([header.point_size, *(offset + dtype.itemsize for offset, dtype in slots.values())]) + shift

    # The COPC records index compressed chunks, which do not survive the copy.
    dropped = {LASZIP, (b"copc", 1), (b"copc", 1000), *([EXTRA_BYTES] if added else [])}
    vlrs = [read_at(stream, r.start, r.stop - r.start, "records") for r in header.vlrs if r.key not in dropped]
    if added:  # in one record, because most readers look no further than the first
        described = [extra for _, extra in header.extras] + added
        vlrs.append(_record(EXTRA_BYTES, b"Extra Bytes Record", b"".join(map(bytes, described))))
    if compress:
        codec = lazrs.LazVlr.new_for_compression(point_format.id, point_size - point_format.size)
        vlrs.append(_record(LASZIP, b"lazrs", codec.record_data()))

    changed = bytearray(header.raw.ljust(HEADER_SIZE, b"\0"))
    new, defined = entries(changed), len(header.raw)
    if point_format.id != header.point_format.id:
        _upgrade_header(new, header.count)
        defined = HEADER_SIZE
    new["format"], new["point_size"] = point_format.id | (las.COMPRESSED if compress else 0), point_size
    out.seek(defined)  # the header follows last, when the offsets are known
    copy_bytes(stream, out, len(header.raw), int(header["header_size"]))
    new["header_size"], new["vlr_count"] = out.tell(), len(vlrs)
    out.writelines(vlrs)
    padding = header.vlrs[-1].stop if header.vlrs else int(header["header_size"])
    copy_bytes(stream, out, padding, int(header["points_start"]))
    new["points_start"] = out.tell()

    compressor = lazrs.ParLasZipCompressor(out, codec) if compress else None
    for rows, raw in raw_points(stream, header):
        raw = _widened(raw, header.point_format, point_format, point_size)
        points = standard_part(raw, point_format)
        fields = prediction.values(rows, {LABEL: np.asarray(points["classification"])}, places)
        if LABEL in fields:
            points["classification"] = fields[LABEL].astype(np.uint8)
        for name, (offset, dtype) in slots.items():
            column(raw, offset + shift, dtype.newbyteorder("<"))[:] = fields[name]
        (compressor.compress_many if compressor else out.write)(raw.reshape(-1).data)
    if compressor:
        compressor.done()

    evlrs = [record for record in header.evlrs if record.key not in dropped]
    end = out.seek(0, os.SEEK_END)
    new["evlr_start"], new["evlr_count"] = end if evlrs else 0, len(evlrs)
    for record in evlrs:
        if record.start == header["waveform_start"]:
            new["waveform_start"] = out.tell()
        copy_bytes(stream, out, record.start, record.stop)
    out.seek(0)
    out.write(changed[:defined])


def _record(key: tuple[bytes, int], description: bytes, data: bytes) -> bytes:
    return las.VLR.pack(*key, len(data), description) + data


def _descriptor(name: str, data_type: int, options: int = 0) -> ExtraBytesStruct:
    extra = ExtraBytesStruct.from_buffer_copy(bytes(ExtraBytesStruct.size()))
    extra.name, extra.data_type, extra.options = name.encode(), data_type, options
    return extra


def _place(
    header: Header, prediction: PredictedFields
) -> tuple[dict[str, str], dict[str, tuple[int, np.dtype]], list[ExtraBytesStruct]]:
    """Return the extras' names, each written field's offset in the old point and type, and new descriptors."""
    earlier = _bare_floats(header)
    places = prediction.places(field_decoders(header).keys() - earlier.keys())
    code_type = np.dtype(np.uint8 if all(0 <= code <= 255 for code in prediction.codes) else np.int32)
    types: dict[str, np.dtype] = {} if prediction.field == LABEL else {prediction.field: code_type}
    types |= dict.fromkeys(places.values(), np.dtype(np.float32))
    slots, added, end = {}, list[ExtraBytesStruct](), header.point_size
    for name, dtype in types.items():
        slots[name] = earlier.get(name, end), dtype
        if name not in earlier:
            added.append(_descriptor(name, _EXTRA_TYPES[dtype]))
            end += dtype.itemsize
    # Descriptors count from the first extra byte, so undescribed bytes need some. In pieces of seven,
    # because laspy reads a length of eight or more as flags.
    described = header.point_format.size + sum(extra.dtype().itemsize for _, extra in header.extras)
    gaps = range(described, header.point_size, 7) if added else ()
    fillers = [_descriptor(f"undescribed_{at}", 0, min(7, header.point_size - at)) for at in gaps]
    return places, slots, fillers + added


def _upgrade_header(head: np.ndarray, count: int) -> None:
    if head["minor"] < 4:
        head["returns"][:5] = head["legacy_returns"]
    head["minor"], head["count"] = 4, count
    head["legacy_count"] = head["legacy_returns"] = 0
    head["encoding"] |= las.WKT_BIT


def _widened(raw: np.ndarray, old: laspy.PointFormat, new: laspy.PointFormat, point_size: int) -> np.ndarray:
    """Return the same points, [n, point_size] uint8, in format `new` and with room for more extra bytes."""
    if old.id == new.id:
        return np.pad(raw, ((0, 0), (0, point_size - raw.shape[1])))
    wide = np.zeros((len(raw), point_size), np.uint8)
    wide[:, new.size : new.size + raw.shape[1] - old.size] = raw[:, old.size :]
    before, after = standard_part(raw, old), standard_part(wide, new)
    after.copy_fields_from(before)
    after["scan_angle"] = np.rint(before["scan_angle_rank"] / las.SCAN_ANGLE_STEP)
    return wide
