"""Reads the points of LAS and LAZ files, their fields and their coordinate system."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import BinaryIO

import laspy
import numpy as np
from laspy.vlrs.known import ExtraBytesStruct

from pb_jax.io import units
from pb_jax.io.cloud import LABEL, PointCloud, spans
from pb_jax.io.encoding import decode
from pb_jax.io.fields import AXES, LazyFields, canonical_names
from pb_jax.io.formats.las.damage import DamageCheck
from pb_jax.io.formats.las.header import COMPRESSED, GEOTIFF, GEOTIFF_DOUBLES, WKT, WKT_BIT, Header, column, read_header
from pb_jax.io.formats.las.laz import LazReader
from pb_jax.io.retained import retained
from pb_jax.io.streams import read_at

_LIBLAS_WKT = (b"liblas", 2112)


def count_points(stream: BinaryIO) -> int:
    """Return the number of points that the header states."""
    return read_header(stream).count


def stated_crs(stream: BinaryIO) -> list[units.Crs]:
    """Return what the GeoTIFF keys and the WKT say, in the order that the header gives them."""
    header = read_header(stream)
    data = partial(header.record_data, stream)
    stated = [units.from_geotiff(data(GEOTIFF), data(GEOTIFF_DOUBLES)), units.from_wkt(data(WKT) or data(_LIBLAS_WKT))]
    return stated[::-1] if header["encoding"] & WKT_BIT else stated


def read(stream: BinaryIO) -> Iterator[PointCloud]:
    """Yield the points in chunks, in the file's own units."""
    header = read_header(stream)
    decoders = field_decoders(header)
    for _, raw in raw_points(stream, header):
        xyz = column(raw, 0, np.dtype("3<i4")) * header["scale"]
        xyz += header["offset"]
        yield PointCloud(xyz, LazyFields({name: partial(decoder, raw) for name, decoder in decoders.items()}))


def raw_points(stream: BinaryIO, header: Header) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield each chunk's rows and its point records, [n, point size] uint8, which must not be changed."""
    chunks = _read_points(stream, header)
    return retained(stream, header.count * header.point_size, chunks) if header["format"] & COMPRESSED else chunks


def _read_points(stream: BinaryIO, header: Header) -> Iterator[tuple[slice, np.ndarray]]:
    laz = LazReader(stream, header) if header["format"] & COMPRESSED else None
    damage, size = DamageCheck(stream, header, laz), header.point_size
    for rows in spans(header.count, size):
        start, count = int(header["points_start"]) + rows.start * size, rows.stop - rows.start
        data = laz.read(count) if laz else np.frombuffer(read_at(stream, start, count * size, "points"), np.uint8)
        damage.check(rows, raw := data.reshape(count, size))
        yield rows, raw


def standard_part(raw: np.ndarray, point_format: laspy.PointFormat) -> laspy.PackedPointRecord:
    """Return a view of the standard dimensions, through which they can be read and set."""
    return laspy.PackedPointRecord(column(raw, 0, point_format.dtype()), point_format)


def dimensions(point_format: laspy.PointFormat) -> dict[str, laspy.DimensionInfo]:
    """Return the standard dimensions after X, Y and Z, by their field names."""
    standard = list(point_format.standard_dimensions)[3:]
    return {LABEL if each.name == "classification" else each.name: each for each in standard}


def field_decoders(header: Header) -> dict[str, Callable[[np.ndarray], np.ndarray]]:
    """Return, for each field's name, the function that takes it from point records."""

    def standard(name: str, raw: np.ndarray) -> np.ndarray:
        return np.array(standard_part(raw, header.point_format)[name])

    decoders = {name: partial(standard, each.name) for name, each in dimensions(header.point_format).items()}
    stored, extra_decoders = [], []
    for offset, extra in header.extras:
        width = extra.num_elements() if extra.data_type else 0  # type 0 is bytes of unknown meaning
        for index in range(width):
            stored.append(decode(extra.name) + (f"_{index}" if width > 1 else ""))
            extra_decoders.append(partial(_extra, offset, extra, index))
    return {**decoders, **dict(zip(canonical_names(stored, [*AXES, *decoders]), extra_decoders, strict=True))}


def _extra(offset: int, extra: ExtraBytesStruct, index: int, raw: np.ndarray) -> np.ndarray:
    dtype = extra.dtype().base
    values = column(raw, offset + index * dtype.itemsize, dtype).copy()
    with np.errstate(over="ignore"):  # a float32 field may name the greatest double
        if extra.no_data is not None:
            values = np.where(values == extra.no_data[index], np.float32("nan"), values)
    if extra.scale is not None:
        values = values * np.float64(extra.scale[index])
    return values if extra.offset is None else values + np.float64(extra.offset[index])
