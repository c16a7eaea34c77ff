"""The length units of a coordinate system, from WKT or GeoTIFF keys."""

import re
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from pb_jax.errors import InputError

FOOT, US_FOOT = 0.3048, 1200 / 3937  # metres
DEGREES = "degrees of latitude and longitude"
_GEOCENTRIC = "geocentric, so z does not point up"
# GeoTIFF keys, and the two values that stand for no code.
_MODEL, _GEOGRAPHIC, _PROJECTED, _UNIT, _UNIT_SIZE, _VERTICAL, _VERTICAL_UNIT = 1024, 2048, 3072, 3076, 3077, 4096, 4099
_UNSET = (0, 32767)
_COMMON_UNITS = {9001: 1.0, 9002: FOOT, 9003: US_FOOT}
_WKT1_VERTICAL = re.compile(r'VERT_?CS\[.*?UNIT\["([^"]*)",\s*(\d+\.?\d*)\s*[],]', re.DOTALL)
_FEET = re.compile(r"foot|feet", re.IGNORECASE)


class Units(NamedTuple):
    """What one description of a coordinate system says. Sizes are in metres, and None where it is silent."""

    horizontal: float | None = None
    vertical: float | None = None
    unusable: str = ""  # what the coordinates are, if they are not lengths along a map's axes


def unusable(name: str, what: str) -> InputError:
    return InputError(
        f"{name}: the coordinates are {what}, but the model measures distances in metres; "
        "reproject the file to a projected system such as UTM, for example with PDAL or las2las"
    )


def metres_per_unit(name: str, descriptions: list[Units]) -> np.ndarray:
    """[3], for x, y and z. The first description that states a unit decides; heights default to the map's unit."""
    flat = next((each for each in descriptions if each.horizontal or each.unusable), Units(1.0))
    if flat.unusable:
        raise unusable(name, flat.unusable)
    vertical = next((each.vertical for each in descriptions if each.vertical), flat.horizontal)
    return np.array([flat.horizontal, flat.horizontal, vertical])


@lru_cache(maxsize=16)
def of_wkt(data: bytes) -> Units:
    text = data.split(b"\0")[0].decode(errors="replace").strip()
    units = _of_crs(text) if "[" in text else None
    if units is None:  # writers leave empty strings and fragments, which matter only if they hint at other units
        hints = _FEET.search(text) or text.upper().startswith("GEOG")
        return Units(unusable="in a system whose WKT cannot be read and may not be in metres" if hints else "")
    # libLAS nests the vertical system where PROJ ignores it, and gives its foot the size 1.
    if vertical := _WKT1_VERTICAL.search(text):
        size = float(vertical[2])
        if size == 1 and _FEET.search(vertical[1]):
            size = US_FOOT if "us" in vertical[1].lower() else FOOT
        return units._replace(vertical=size)
    return units


def of_geotiff(directory: bytes, doubles: bytes) -> Units:
    rows = np.frombuffer(directory, "<u2", len(directory) // 8 * 4).reshape(-1, 4)[1:].tolist()
    codes = {key: value for key, place, _, value in rows if place == 0 and value not in _UNSET}
    if codes.get(_MODEL) == 3:
        return Units(unusable=_GEOCENTRIC)
    projected = any(_PROJECTED <= key < _VERTICAL for key, *_ in rows)
    if _PROJECTED not in codes and (
        codes.get(_MODEL) == 2 or (_GEOGRAPHIC in codes and _MODEL not in codes and not projected)
    ):
        return Units(unusable=DEGREES)
    sizes = np.frombuffer(doubles, "<f8", len(doubles) // 8).tolist()
    own = next((sizes[at] for key, _, _, at in rows if key == _UNIT_SIZE and at < len(sizes)), None)
    # A unit key overrides the unit that the system's code implies.
    horizontal = _unit_size(codes.get(_UNIT)) or own
    flat = Units(horizontal) if horizontal else _of_code(codes.get(_PROJECTED))
    return flat._replace(vertical=_unit_size(codes.get(_VERTICAL_UNIT)) or _of_code(codes.get(_VERTICAL)).vertical)


def _unit_size(code: int | None) -> float | None:
    if code is None:
        return None
    if code in _COMMON_UNITS:  # which saves opening PROJ's database
        return _COMMON_UNITS[code]
    from pyproj.database import get_units_map

    return next((each.conv_factor for each in get_units_map("EPSG", "linear").values() if each.code == str(code)), None)


def _of_code(code: int | None) -> Units:
    return (code and _of_crs(f"EPSG:{code}")) or Units()


@lru_cache(maxsize=16)
def _of_crs(text: str) -> Units | None:
    import pyproj

    try:
        crs = pyproj.CRS(text)
    except pyproj.exceptions.CRSError:
        return None
    if crs.is_geographic or crs.is_geocentric:
        return Units(unusable=DEGREES if crs.is_geographic else _GEOCENTRIC)
    sizes = {axis.direction in ("up", "down"): axis.unit_conversion_factor for axis in crs.axis_info}
    return Units(sizes.get(False), sizes.get(True))
