"""The length units of a coordinate system, from WKT or GeoTIFF keys, and the scale of its projection."""

import re
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from pb_jax.errors import InputError
from pb_jax.io.encoding import decode

FOOT, US_FOOT = 0.3048, 1200 / 3937  # metres
DEGREES = "degrees of latitude and longitude"
_GEOCENTRIC = "geocentric, so z does not point up"
# GeoTIFF keys, and the two values that stand for no code.
_MODEL, _GEOGRAPHIC, _PROJECTED, _UNIT, _UNIT_SIZE, _VERTICAL, _VERTICAL_UNIT = 1024, 2048, 3072, 3076, 3077, 4096, 4099
_UNSET = (0, 32767)
_COMMON_UNITS = {9001: 1.0, 9002: FOOT, 9003: US_FOOT}
_WKT1_VERTICAL = re.compile(r'VERT_?CS\[.*?UNIT\["([^"]*)",\s*(\d+\.?\d*)\s*[],]', re.DOTALL)
_FEET = re.compile(r"foot|feet", re.IGNORECASE)
_TOLERATED_SCALE_ERROR = 0.01  # national grids stay well below it
_REGION = 50_000.0  # metres on the map


class Crs(NamedTuple):
    """What is known of a coordinate system: the size of its units in metres, or `None` where it does not say."""

    x: float | None = None
    y: float | None = None
    z: float | None = None
    definition: str = ""  # WKT, or an authority's code
    unusable: str = ""  # what the coordinates are, if they are not lengths along a map's axes

    @property
    def metres_per_unit(self) -> np.ndarray:
        """The size of a unit along each axis, [3]. Heights default to the map's unit, and that to metres."""
        return np.array([self.x or 1.0, self.y or 1.0, self.z or self.x or 1.0])


def unusable(name: str, what: str) -> InputError:
    """Return the error for coordinates that are `what`, and so not lengths on a map."""
    return InputError(
        f"{name}: the coordinates are {what}, but the model measures distances in metres; "
        "reproject the file to a projected system such as UTM, for example with PDAL or las2las"
    )


def combined(name: str, stated: list[Crs], given: np.ndarray | None) -> Crs:
    """Merge what a file states, in which the first to name a unit decides. The user's `given` sizes [3] come first."""
    crs = next((each for each in stated if each.x or each.unusable), Crs())
    if crs.unusable and (given is None or crs.unusable == _GEOCENTRIC):
        raise unusable(name, crs.unusable)
    if given is not None:
        return Crs(*given.tolist())._replace(definition=crs.definition)
    return crs._replace(z=next((each.z for each in stated if each.z), None))


@lru_cache(maxsize=16)
def from_wkt(data: bytes) -> Crs:
    """Read WKT of any dialect, an EPSG code or a PROJ string."""
    text = decode(data.split(b"\0")[0]).strip()
    crs = _parsed(text) if re.search(r"\[|^EPSG:|^\+proj", text, re.IGNORECASE) else None
    if crs is None:  # writers leave empty strings and fragments, which matter only if they hint at other units
        hints = _FEET.search(text) or text.upper().startswith("GEOG")
        return Crs(unusable="in a system whose WKT cannot be read and may not be in metres" if hints else "")
    # libLAS nests the vertical system where PROJ ignores it, and gives its foot the size 1.
    if vertical := _WKT1_VERTICAL.search(text):
        size = float(vertical[2])
        if size == 1 and _FEET.search(vertical[1]):
            size = US_FOOT if "us" in vertical[1].lower() else FOOT
        return crs._replace(z=size)
    return crs


def from_geotiff(directory: bytes, doubles: bytes) -> Crs:
    """Read a GeoTIFF key directory and its floating-point values."""
    rows = np.frombuffer(directory, "<u2", len(directory) // 8 * 4).reshape(-1, 4)[1:].tolist()
    codes = {key: value for key, place, _, value in rows if place == 0 and value not in _UNSET}
    if codes.get(_MODEL) == 3:
        return Crs(unusable=_GEOCENTRIC)
    projected = any(_PROJECTED <= key < _VERTICAL for key, *_ in rows)
    if _PROJECTED not in codes and (
        codes.get(_MODEL) == 2 or (_GEOGRAPHIC in codes and _MODEL not in codes and not projected)
    ):
        return Crs(unusable=DEGREES)
    sizes = np.frombuffer(doubles, "<f8", len(doubles) // 8).tolist()
    own = next((sizes[at] for key, _, _, at in rows if key == _UNIT_SIZE and at < len(sizes)), None)
    crs = _from_code(codes.get(_PROJECTED))
    if size := _unit_size(codes.get(_UNIT)) or own:  # which overrides the unit that the system's code implies
        crs = Crs(size, size, definition=crs.definition)
    return crs._replace(z=_unit_size(codes.get(_VERTICAL_UNIT)) or _from_code(codes.get(_VERTICAL)).z)


def _unit_size(code: int | None) -> float | None:
    if code is None or code in _COMMON_UNITS:  # which saves opening PROJ's database
        return _COMMON_UNITS.get(code or 0)
    from pyproj.database import get_units_map

    return next((each.conv_factor for each in get_units_map("EPSG", "linear").values() if each.code == str(code)), None)


def _from_code(code: int | None) -> Crs:
    return (code and _parsed(f"EPSG:{code}")) or Crs()


@lru_cache(maxsize=16)
def _parsed(text: str) -> Crs | None:
    import pyproj

    try:
        crs = pyproj.CRS(text)
    except pyproj.exceptions.CRSError:
        return None
    if crs.is_geographic or crs.is_geocentric:
        return Crs(unusable=DEGREES if crs.is_geographic else _GEOCENTRIC)
    sizes = {axis.direction in ("up", "down"): axis.unit_conversion_factor for axis in crs.axis_info}
    return Crs(sizes.get(False), sizes.get(False), sizes.get(True), text)


def to_wkt(crs: Crs) -> str:
    """Return the WKT of `crs`, or of a local system with its units. It is empty for metres, or if x and y differ."""
    x, y, z = size = crs.metres_per_unit
    if crs.definition and np.allclose(from_wkt(crs.definition.encode()).metres_per_unit, size, rtol=1e-9):
        import pyproj

        return crs.definition if "[" in crs.definition else pyproj.CRS(crs.definition).to_wkt("WKT1_GDAL")
    if (size == 1).all() or abs(x / y - 1) > _TOLERATED_SCALE_ERROR:
        return ""
    flat = (
        f'LOCAL_CS["unknown",LOCAL_DATUM["unknown",32767],{_unit_wkt(x)},AXIS["Easting",EAST],AXIS["Northing",NORTH]]'
    )
    vertical = f'VERT_CS["unknown",VERT_DATUM["unknown",2005],{_unit_wkt(z)},AXIS["Up",UP]]'
    return flat if z == x else f'COMPD_CS["unknown",{flat},{vertical}]'


def _unit_wkt(size: float) -> str:
    names = {1.0: "metre", 0.01: "centimetre", 0.001: "millimetre", FOOT: "foot", US_FOOT: "US survey foot"}
    return f'UNIT["{names.get(size, "unknown")}",{size}]'


def true_scale(crs: Crs, xy: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the factors and offsets, each [3], that turn stored coordinates near `xy` [2] into true metres.

    A projection that is off by over 1%, such as Web Mercator, is scaled about the centre of a region of the map.
    All files of one region get the same scale, so that they still adjoin.
    """
    size = crs.metres_per_unit
    if not crs.definition:
        return size, np.zeros(3)
    centre = (np.floor(xy * size[:2] / _REGION) + 0.5) * _REGION
    factors = np.append(_projection_factors(crs.definition, *centre.tolist()), 1)
    return size * factors, np.append(centre, 0) * (1 - factors)


@lru_cache(maxsize=64)
def _projection_factors(definition: str, x: float, y: float) -> np.ndarray:
    """Return the length on the ground of a metre on the map along x and y, [2], or ones if that hardly differs."""
    import pyproj

    crs = pyproj.CRS(definition)
    if not crs.is_projected:
        return np.ones(2)
    try:
        projection = pyproj.Proj(crs.to_2d())
        corners = np.array([[x, x + 1, x], [y, y, y + 1]]) / crs.axis_info[0].unit_conversion_factor
        lon, lat = projection(corners[0], corners[1], inverse=True, errcheck=True)
    except pyproj.exceptions.ProjError:  # the system is incomplete, or the place is off its map
        return np.ones(2)
    factors = pyproj.Geod(ellps="WGS84").inv(lon[[0, 0]], lat[[0, 0]], lon[1:], lat[1:])[2]
    if not np.abs(factors - 1).max() > _TOLERATED_SCALE_ERROR:
        return np.ones(2)
    # Shifted coordinates often keep their old system, so a regional one counts only within its region.
    area = (code := crs.to_2d().to_epsg(min_confidence=25)) and pyproj.CRS(code).area_of_use
    inside = area and area.south <= lat[0] <= area.north and (lon[0] - area.west) % 360 <= area.east - area.west
    return factors if inside or projection.name in ("merc", "webmerc", "eqc") else np.ones(2)
