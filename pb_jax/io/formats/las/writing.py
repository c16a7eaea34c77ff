"""Writes new LAS 1.4 and LAZ files, with each standard field in the unit that the specification gives it."""

import logging
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO, NamedTuple

import laspy
import numpy as np
from laspy.vlrs.known import WktCoordinateSystemVlr

from pb_jax.errors import InputError
from pb_jax.io import units
from pb_jax.io.cloud import COLOUR, PointCloud
from pb_jax.io.fields import canonical_names
from pb_jax.io.formats.las.header import SCAN_ANGLE_STEP, is_laz
from pb_jax.io.formats.las.points import dimensions
from pb_jax.io.formats.summary import Column, Summary

log = logging.getLogger(__name__)

_FULL = 65535  # of a colour or an intensity
_ANGLES = ("scan_angle", "scanangle", "scan_angle_rank", "scananglerank")
_WEEK_SECONDS = 7 * 24 * 3600


class _Scaled(NamedTuple):
    """A standard dimension that holds `(field - zero) * factor`, rounded."""

    field: str
    factor: float
    zero: float = 0.0


def check_codes(target: Path, codes: Iterable[float]) -> None:
    """Refuse class codes that LAS cannot hold."""
    if beyond := [code for code in codes if not 0 <= code <= 255]:
        raise InputError(
            f"{target}: LAS holds class codes from 0 to 255, not {beyond[0]}; use other codes or a .ply file"
        )


def write(out: BinaryIO, target: Path, summary: Summary, chunks: Iterable[PointCloud]) -> None:
    """Write a new file. A field that no standard dimension holds goes into extra bytes."""
    scaled = _scaled_dimensions(summary.columns)
    header, stored = _new_header(target, summary, scaled)
    with laspy.LasWriter(out, header, do_compress=is_laz(target), closefd=False) as writer:
        for chunk in chunks:
            points = laspy.PackedPointRecord.zeros(len(chunk), header.point_format)
            points["X"], points["Y"], points["Z"] = np.rint((chunk.xyz - header.offsets) / header.scales).T
            points["return_number"] = points["number_of_returns"] = np.ones(len(chunk), np.uint8)
            for name, place in stored.items():
                if place in points.array.dtype.names:
                    points.array[place] = chunk.fields[name]
                else:
                    points[place] = chunk.fields[name].astype(np.uint8)  # a bit field
            for place, (name, factor, zero) in scaled.items():
                values = (chunk.fields[name].astype(np.float64) - zero) * factor
                points.array[place] = np.rint(np.nan_to_num(values, posinf=0, neginf=0))
            writer.write_points(points)


def _scaled_dimensions(columns: dict[str, Column]) -> dict[str, _Scaled]:
    """Return the standard dimensions whose fields come in another unit."""
    scaled: dict[str, _Scaled] = {}
    if all(name in columns and columns[name].low >= 0 and columns[name].high <= _FULL for name in COLOUR):
        factor = _factor_to_16_bits(max(columns[name].high for name in COLOUR))
        scaled |= {name: _Scaled(name, factor) for name in COLOUR}
    if (each := columns.get("intensity")) and not each.fits(0, _FULL):
        if each.low >= 0 and each.high <= _FULL:
            scaled["intensity"] = _Scaled("intensity", _factor_to_16_bits(each.high))
        else:
            scaled["intensity"] = _Scaled("intensity", _FULL / ((each.high - each.low) or 1), each.low)
    if angle := next((name for name in _ANGLES if name in columns), None):
        each = columns[angle]
        in_steps = max(-each.low, each.high) > 180 or (angle, each.dtype) == ("scan_angle", np.int16)  # as LAS gives it
        scaled |= {} if in_steps else {"scan_angle": _Scaled(angle, 1 / SCAN_ANGLE_STEP)}
    return scaled


def _factor_to_16_bits(greatest: float) -> int:
    return _FULL if greatest <= 1 else _FULL // 255 if greatest <= 255 else 1


def _new_header(target: Path, summary: Summary, scaled: dict[str, _Scaled]) -> tuple[laspy.LasHeader, dict[str, str]]:
    """Return the header, and the dimension of each field that is stored unchanged."""
    columns = summary.columns
    fitting = [name for name, each in dimensions(laspy.PointFormat(8)).items() if _holds(each, columns.get(name))]
    header = laspy.LasHeader(version="1.4", point_format=6 if "red" not in scaled else 8 if "nir" in fitting else 7)
    header.generating_software = "pb-jax"
    header.global_encoding.wkt = True  # required of these point formats
    if (time := columns.get("gps_time")) and (time.low < 0 or time.high > 2 * _WEEK_SECONDS):  # a flight may run over
        header.global_encoding.gps_time_type = laspy.header.GpsTimeType.STANDARD
    if wkt := units.to_wkt(summary.crs):
        header.vlrs.append(WktCoordinateSystemVlr(wkt))
    elif (summary.crs.metres_per_unit != 1).any():
        log.warning("%s: LAS cannot record that x and y differ in their units; read it with --units", target)
    # Steps of 0.1 mm: finer for a small cloud, coarser only where 32 bits would not span it.
    digits = int(np.ceil(np.log10(max((summary.high - summary.low).max(), 1e-3))))
    header.scales = np.full(3, 10.0 ** max(min(digits - 6, -4), digits - 9))
    header.offsets = np.round((summary.low + summary.high) / 2)

    standard = dimensions(header.point_format)
    stored = {name: standard[name].name for name in fitting if name in standard and name not in scaled}
    # Scaling an intensity or an angle loses digits, so those are kept as well.
    others = [name for name in columns if name not in stored and not (name in COLOUR and name in scaled)]
    for name, free in zip(
        others, canonical_names(others, [*standard, *header.point_format.dtype().names]), strict=True
    ):
        if len(free.encode()) > 32:
            raise InputError(f"{target}: the field name {free!r} is longer than the 32 bytes that LAS allows")
        stored[name] = free
    header.add_extra_dims([laspy.ExtraBytesParams(stored[name], columns[name].dtype) for name in others])
    for record in header.vlrs.get("ExtraBytesVlr"):
        for extra in record.extra_bytes_structs:
            extra.options = 0  # laspy would state a range taken from each chunk's first point alone
    return header, stored


def _holds(dimension: laspy.DimensionInfo, field: Column | None) -> bool:
    is_float = dimension.kind == laspy.DimensionKind.FloatingPoint
    return field is not None and (is_float or field.fits(dimension.min, dimension.max))
