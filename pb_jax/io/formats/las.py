"""Reads LAS and LAZ files, and writes new ones."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import BinaryIO

import laspy
import lazrs
import numpy as np
from laspy.vlrs.known import ExtraBytesStruct

from pb_jax.errors import InputError
from pb_jax.io import units
from pb_jax.io.cloud import COLOUR, LABEL, PointCloud, spans
from pb_jax.io.fields import AXES, LazyFields, canonical_names
from pb_jax.io.formats import laz
from pb_jax.io.formats.las_layout import (
    COMPRESSED,
    GEOTIFF,
    GEOTIFF_DOUBLES,
    WKT,
    WKT_BIT,
    Layout,
    entries,
    read_layout,
)
from pb_jax.io.streams import cut_off, read_at
from pb_jax.io.summary import Column, Summary

_LIBLAS_WKT = (b"liblas", 2112)
EXTRA_TYPES = {np.dtype(np.uint8): 1, np.dtype(np.int32): 6, np.dtype(np.float32): 9}


def count_points(stream: BinaryIO) -> int:
    return read_layout(stream).count


def metres_per_unit(stream: BinaryIO) -> np.ndarray:
    """[3], from the coordinate system. A file without one is taken to be in metres."""
    layout = read_layout(stream)

    def data(key: tuple[bytes, int]) -> bytes:
        return next((record.data(stream) for record in layout.vlrs + layout.evlrs if record.key == key), b"")

    stated = [units.of_geotiff(data(GEOTIFF), data(GEOTIFF_DOUBLES)), units.of_wkt(data(WKT) or data(_LIBLAS_WKT))]
    return units.metres_per_unit(stream.name, stated[:: -1 if entries(layout.header)["encoding"] & WKT_BIT else 1])


def read(stream: BinaryIO) -> Iterator[PointCloud]:
    layout = read_layout(stream)
    head, decoders = entries(layout.header), field_decoders(layout)
    for _, raw in raw_points(stream, layout):
        xyz = column(raw, 0, np.dtype("3<i4")) * head["scale"]
        xyz += head["offset"]
        yield PointCloud(xyz, LazyFields({name: partial(decode, raw) for name, decode in decoders.items()}))


def raw_points(stream: BinaryIO, layout: Layout) -> Iterator[tuple[slice, np.ndarray]]:
    """Each chunk's rows and its point records, [n, point size] uint8."""
    head = entries(layout.header)
    stream.seek(int(head["points_start"]))
    try:
        decompressor = laz.decompressor(stream, layout) if head["format"] & COMPRESSED else None
        for rows in spans(layout.count, layout.point_size):
            size = (rows.stop - rows.start) * layout.point_size
            if decompressor:
                raw = np.zeros(size, np.uint8)
                decompressor.decompress_many(raw)
            else:
                raw = np.frombuffer(read_at(stream, stream.tell(), size, "points"), np.uint8)
            yield rows, raw.reshape(-1, layout.point_size)
    except BaseException as error:
        # A panic in Rust arrives as a BaseException whose class cannot be imported.
        if not isinstance(error, lazrs.LazrsError) and type(error).__name__ != "PanicException":
            raise
        raise cut_off(stream, f"its {layout.count} points cannot be decompressed ({error})") from error


def standard_part(raw: np.ndarray, point_format: laspy.PointFormat) -> laspy.PackedPointRecord:
    """A view of the standard dimensions, through which they can be read and set."""
    return laspy.PackedPointRecord(column(raw, 0, point_format.dtype()), point_format)


def column(raw: np.ndarray, offset: int, dtype: np.dtype) -> np.ndarray:
    return np.ndarray(len(raw), dtype, raw.data, offset, (raw.shape[1],))


def field_decoders(layout: Layout) -> dict[str, Callable[[np.ndarray], np.ndarray]]:
    """For each field, by canonical name, the function that takes it from raw points."""

    def standard(name: str, raw: np.ndarray) -> np.ndarray:
        return np.array(standard_part(raw, layout.point_format)[name])

    decoders = {name: partial(standard, dimension.name) for name, dimension in _dimensions(layout.point_format).items()}
    stored, extra_decoders = [], []
    for offset, extra in layout.extras:
        width = extra.num_elements() if extra.data_type else 0  # type 0 is bytes of unknown meaning
        for index in range(width):
            stored.append(extra.name.decode(errors="replace") + (f"_{index}" if width > 1 else ""))
            extra_decoders.append(partial(_extra, offset, extra, index))
    return {**decoders, **dict(zip(canonical_names(stored, [*AXES, *decoders]), extra_decoders, strict=True))}


def _dimensions(point_format: laspy.PointFormat) -> dict[str, laspy.DimensionInfo]:
    dimensions = list(point_format.standard_dimensions)[3:]  # after X, Y and Z
    return {LABEL if each.name == "classification" else each.name: each for each in dimensions}


def _extra(offset: int, extra: ExtraBytesStruct, index: int, raw: np.ndarray) -> np.ndarray:
    dtype = extra.dtype().base
    values = column(raw, offset + index * dtype.itemsize, dtype).copy()
    if extra.scale is not None:
        values = values * np.float64(extra.scale[index])
    return values if extra.offset is None else values + np.float64(extra.offset[index])


def bare_floats(layout: Layout) -> dict[str, int]:
    """The offset of each float32 extra without options, by name: what a prediction writes, unlike a scanner."""
    return {
        extra.name.decode(errors="replace"): offset
        for offset, extra in layout.extras
        if extra.data_type == EXTRA_TYPES[np.dtype(np.float32)] and not extra.options
    }


def replaceable_fields(stream: BinaryIO) -> set[str]:
    """Those that an earlier prediction may have left."""
    return set(bare_floats(read_layout(stream)))


def is_laz(target: Path) -> bool:
    return target.suffix.lower() == ".laz"


def check_codes(target: Path, codes: Iterable[int]) -> None:
    if beyond := [code for code in codes if not 0 <= code <= 255]:
        raise InputError(
            f"{target}: LAS holds class codes from 0 to 255, not {beyond[0]}; use other codes or a .ply file"
        )


def write(out: BinaryIO, target: Path, summary: Summary, chunks: Iterable[PointCloud]) -> None:
    """A LAS 1.4 file. A field without a standard dimension that holds it exactly goes into extra bytes."""
    if LABEL in summary.columns:
        check_codes(target, summary.columns[LABEL].whole or ())
    header, stored = _new_header(target, summary)
    with laspy.LasWriter(out, header, do_compress=is_laz(target), closefd=False) as writer:
        for chunk in chunks:
            points = laspy.PackedPointRecord.zeros(len(chunk), header.point_format)
            grid = np.rint((chunk.xyz - header.offsets) / header.scales)
            points["X"], points["Y"], points["Z"] = grid.T
            points["return_number"] = points["number_of_returns"] = np.ones(len(chunk), np.uint8)
            for name, values in chunk.fields.items():
                if stored[name] in points.array.dtype.names:
                    points.array[stored[name]] = values
                else:
                    points[stored[name]] = values.astype(np.uint8)  # a bit field
            writer.write_points(points)


def _new_header(target: Path, summary: Summary) -> tuple[laspy.LasHeader, dict[str, str]]:
    """The header, and the name under which each field is stored."""
    fitting = {
        name
        for name, dimension in _dimensions(laspy.PointFormat(8)).items()
        if name in summary.columns and _holds(dimension, summary.columns[name])
    }
    format_id = 6 if not fitting.issuperset(COLOUR) else 8 if "nir" in fitting else 7
    header = laspy.LasHeader(version="1.4", point_format=format_id)
    header.generating_software = "pb-jax"
    header.global_encoding.wkt = True  # required of these point formats
    # Steps of 0.1 mm: finer for a small cloud, coarser only where 32 bits would not span it.
    digits = int(np.ceil(np.log10(max((summary.high - summary.low).max(), 1e-3))))
    header.scales = np.full(3, 10.0 ** max(min(digits - 6, -4), digits - 9))
    header.offsets = np.round((summary.low + summary.high) / 2)

    standard = _dimensions(header.point_format)
    stored = {name: standard[name].name for name in fitting if name in standard}
    others = [name for name in summary.columns if name not in stored]
    taken = [*standard, *header.point_format.dtype().names]
    for name, free in zip(others, canonical_names(others, taken), strict=True):
        if len(free.encode()) > 32:
            raise InputError(f"{target}: the field name {free!r} is longer than the 32 bytes that LAS allows")
        stored[name] = free
    header.add_extra_dims([laspy.ExtraBytesParams(stored[name], summary.columns[name].dtype) for name in others])
    for record in header.vlrs.get("ExtraBytesVlr"):
        for extra in record.extra_bytes_structs:
            extra.options = 0  # laspy would state a range taken from each chunk's first point alone
    return header, stored


def _holds(dimension: laspy.DimensionInfo, field: Column) -> bool:
    return dimension.kind == laspy.DimensionKind.FloatingPoint or field.fits(dimension.min, dimension.max)
