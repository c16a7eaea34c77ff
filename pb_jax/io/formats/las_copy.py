"""Copies a LAS or LAZ file byte for byte, apart from the prediction and what has to move for it."""

import os
from collections.abc import Sequence
from typing import BinaryIO

import laspy
import lazrs
import numpy as np
from laspy.vlrs.known import ExtraBytesStruct

from pb_jax.errors import InputError
from pb_jax.io.cloud import LABEL
from pb_jax.io.formats.las import EXTRA_TYPES, bare_floats, column, field_decoders, raw_points, standard_part
from pb_jax.io.formats.las_layout import (
    COMPRESSED,
    EXTRA_BYTES,
    GEOTIFF,
    HEADER_SIZE,
    LASZIP,
    VLR,
    WKT,
    WKT_BIT,
    Layout,
    entries,
    read_layout,
)
from pb_jax.io.prediction import Prediction
from pb_jax.io.streams import copy_bytes, read_at

_WITH_8_BIT_CLASSES = {0: 6, 1: 6, 2: 7, 3: 7, 4: 9, 5: 10}
_SCAN_ANGLE_STEP = 0.006  # degrees


def point_format_for(stream: BinaryIO, codes: Sequence[int]) -> laspy.PointFormat:
    """The file's own point format if it holds the codes, or else its LAS 1.4 counterpart."""
    layout = read_layout(stream)
    old = layout.point_format
    if old.id not in _WITH_8_BIT_CLASSES or max(codes, default=0) <= 31:
        return old
    keys = {record.key for record in layout.vlrs + layout.evlrs}
    if GEOTIFF in keys and WKT not in keys:
        raise InputError(
            f"{stream.name}: point format {old.id} holds class codes up to 31, not {max(codes)}, and the "
            "newer formats do not allow this file's GeoTIFF coordinate system; use --field, convert it to LAS 1.4 "
            f"point format {_WITH_8_BIT_CLASSES[old.id]} with a WKT coordinate system, or write a .ply file"
        )
    return laspy.PointFormat(_WITH_8_BIT_CLASSES[old.id])


def check_compressible(stream: BinaryIO) -> None:
    """lazrs 0.8 garbles the waveform fields of points that alternate between scanner channels."""
    layout = read_layout(stream)
    if layout.point_format.id in (9, 10):
        channel_of = field_decoders(layout)["scanner_channel"]
        if len({each for _, raw in raw_points(stream, layout) for each in np.unique(channel_of(raw))}) > 1:
            raise InputError(
                f"{stream.name}: waveform fields from several scanner channels cannot be compressed "
                "without loss; write a .las file"
            )


def copy(stream: BinaryIO, out: BinaryIO, compress: bool, prediction: Prediction) -> None:
    layout = read_layout(stream)
    point_format = point_format_for(stream, prediction.codes if prediction.field == LABEL else ())
    places, slots, added = _place(layout, prediction)
    shift = point_format.size - layout.point_format.size
    point_size = max([layout.point_size, *(offset + dtype.itemsize for offset, dtype in slots.values())]) + shift

    # The COPC records index compressed chunks, which do not survive the copy.
    dropped = {LASZIP, (b"copc", 1), (b"copc", 1000), *([EXTRA_BYTES] if added else [])}
    vlrs = [read_at(stream, r.start, r.stop - r.start, "records") for r in layout.vlrs if r.key not in dropped]
    if added:  # in one record, because most readers look no further than the first
        described = [extra for _, extra in layout.extras] + added
        vlrs.append(_record(EXTRA_BYTES, b"Extra Bytes Record", b"".join(map(bytes, described))))
    if compress:
        codec = lazrs.LazVlr.new_for_compression(point_format.id, point_size - point_format.size)
        vlrs.append(_record(LASZIP, b"lazrs", codec.record_data()))

    old, header = entries(layout.header), bytearray(layout.header.ljust(HEADER_SIZE, b"\0"))
    new, defined = entries(header), len(layout.header)
    if point_format.id != layout.point_format.id:
        _upgrade_header(new, layout.count)
        defined = HEADER_SIZE
    new["format"], new["point_size"] = point_format.id | (COMPRESSED if compress else 0), point_size
    out.seek(defined)  # the header follows last, when the offsets are known
    copy_bytes(stream, out, len(layout.header), int(old["header_size"]))
    new["header_size"], new["vlr_count"] = out.tell(), len(vlrs)
    out.writelines(vlrs)
    padding = layout.vlrs[-1].stop if layout.vlrs else int(old["header_size"])
    copy_bytes(stream, out, padding, int(old["points_start"]))
    new["points_start"] = out.tell()

    compressor = lazrs.ParLasZipCompressor(out, codec) if compress else None
    for rows, raw in raw_points(stream, layout):
        raw = _widened(raw, layout.point_format, point_format, point_size)
        points = standard_part(raw, point_format)
        fields = prediction.values(rows, {LABEL: np.asarray(points["classification"])}, places)
        if LABEL in fields:
            points["classification"] = fields[LABEL].astype(np.uint8)
        for name, (offset, dtype) in slots.items():
            column(raw, offset + shift, dtype.newbyteorder("<"))[:] = fields[name]
        (compressor.compress_many if compressor else out.write)(raw.reshape(-1).data)
    if compressor:
        compressor.done()

    evlrs = [record for record in layout.evlrs if record.key not in dropped]
    end = out.seek(0, os.SEEK_END)
    new["evlr_start"], new["evlr_count"] = end if evlrs else 0, len(evlrs)
    for record in evlrs:
        if record.start == old["waveform_start"]:
            new["waveform_start"] = out.tell()
        copy_bytes(stream, out, record.start, record.stop)
    out.seek(0)
    out.write(header[:defined])


def _record(key: tuple[bytes, int], description: bytes, data: bytes) -> bytes:
    return VLR.pack(*key, len(data), description) + data


def _descriptor(name: str, data_type: int, options: int = 0) -> ExtraBytesStruct:
    extra = ExtraBytesStruct.from_buffer_copy(bytes(ExtraBytesStruct.size()))
    extra.name, extra.data_type, extra.options = name.encode(), data_type, options
    return extra


def _place(
    layout: Layout, prediction: Prediction
) -> tuple[dict[str, str], dict[str, tuple[int, np.dtype]], list[ExtraBytesStruct]]:
    """The extras' names, each written field's offset in the old point and type, and descriptors for new bytes."""
    earlier = bare_floats(layout)
    places = prediction.places(field_decoders(layout).keys() - earlier.keys())
    types: dict[str, np.dtype] = {} if prediction.field == LABEL else {prediction.field: prediction.code_type}
    types |= dict.fromkeys(places.values(), np.dtype(np.float32))
    slots, added, end = {}, list[ExtraBytesStruct](), layout.point_size
    for name, dtype in types.items():
        slots[name] = earlier.get(name, end), dtype
        if name not in earlier:
            added.append(_descriptor(name, EXTRA_TYPES[dtype]))
            end += dtype.itemsize
    # Descriptors count from the first extra byte, so undescribed bytes need some. In pieces of seven,
    # because laspy reads a length of eight or more as flags.
    described = layout.point_format.size + sum(extra.dtype().itemsize for _, extra in layout.extras)
    gaps = range(described, layout.point_size, 7) if added else ()
    fillers = [_descriptor(f"undescribed_{at}", 0, min(7, layout.point_size - at)) for at in gaps]
    return places, slots, fillers + added


def _upgrade_header(head: np.ndarray, count: int) -> None:
    if head["minor"] < 4:
        head["returns"][:5] = head["legacy_returns"]
    head["minor"], head["count"] = 4, count
    head["legacy_count"] = head["legacy_returns"] = 0
    head["encoding"] |= WKT_BIT


def _widened(raw: np.ndarray, old: laspy.PointFormat, new: laspy.PointFormat, point_size: int) -> np.ndarray:
    """The same points, [n, point_size] uint8, in format `new` and with room for more extra bytes."""
    if old.id == new.id:
        return np.pad(raw, ((0, 0), (0, point_size - raw.shape[1])))
    wide = np.zeros((len(raw), point_size), np.uint8)
    wide[:, new.size : new.size + raw.shape[1] - old.size] = raw[:, old.size :]
    before, after = standard_part(raw, old), standard_part(wide, new)
    after.copy_fields_from(before)
    after["scan_angle"] = np.rint(before["scan_angle_rank"] / _SCAN_ANGLE_STEP)
    return wide
