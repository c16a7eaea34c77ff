"""Reads the scans of an E57 file as one cloud, each moved by its pose.

It uses the libE57Format bindings under pye57, whose own reader loads a whole scan and narrows colours to 8 bits.
"""

import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any, BinaryIO

import numpy as np

from pb_jax.errors import InputError
from pb_jax.io import units
from pb_jax.io.cloud import COLOUR, LABEL, PointCloud, spans
from pb_jax.io.encoding import encode
from pb_jax.io.fields import AXES, canonical_names, require_one_label
from pb_jax.io.formats import optional
from pb_jax.io.formats.columns import MOST_COLUMNS
from pb_jax.io.streams import cut_off, read_at, size_of, wrong_count

_SYSTEMS = {
    "cartesianInvalidState": ["cartesianX", "cartesianY", "cartesianZ"],
    "sphericalInvalidState": ["sphericalRange", "sphericalAzimuth", "sphericalElevation"],
}
_COLOURS = dict(zip(["colorRed", "colorGreen", "colorBlue"], COLOUR, strict=True))
_RENAMED = _COLOURS | {"returnIndex": "return_number", "returnCount": "number_of_returns"}
_INT32 = np.iinfo(np.int32)


@contextmanager
def _scans(stream: BinaryIO) -> Iterator[tuple[Any, Any, list[Any]]]:
    """Yield the library, the open file, and the scans that have points."""
    if read_at(stream, 0, 8, "header") != b"ASTM-E57":
        raise InputError(f"{stream.name}: not an E57 file (it does not start with 'ASTM-E57')")
    library = optional("pye57", "e57", stream.name).libe57
    try:
        with closing(library.ImageFile(stream.name, "r")) as image:
            listed = image.root()["data3D"]
            scans = [listed[index] for index in range(listed.childCount())]
            if (count := sum(scan["points"].childCount() for scan in scans)) > 8 * size_of(stream):
                raise wrong_count(stream, count, "fewer")  # a point takes at least a bit
            yield library, image, [scan for scan in scans if scan["points"].childCount()]
    except library.E57Exception as error:
        raise cut_off(stream, str(error).strip().splitlines()[0]) from error


def count_points(stream: BinaryIO) -> int:
    """Return the number of points that the scans state, with rays that have no position."""
    with _scans(stream) as (_, _, scans):
        return sum(scan["points"].childCount() for scan in scans)


def stated_crs(stream: BinaryIO) -> list[units.Crs]:
    """Return the file's coordinate system if it is in metres, as the standard has all E57 coordinates."""
    with _scans(stream) as (_, image, _):
        text = image.root()["coordinateMetadata"].value() if image.root().isDefined("coordinateMetadata") else ""
    crs = units.from_wkt(encode(str(text)))
    return [crs] if not crs.unusable and (crs.metres_per_unit == 1).all() else []


def read(stream: BinaryIO) -> Iterator[PointCloud]:
    """Yield the points of each scan in chunks. All chunks have the fields that any scan has."""
    with _scans(stream) as (library, image, scans):
        prototypes = [_prototype(library, scan) for scan in scans]
        names = _field_names(stream.name, prototypes)
        scaled = [*_COLOURS, *(["intensity"] if any(_stated_limits(scan, "intensity") for scan in scans) else [])]
        for index, (scan, nodes) in enumerate(zip(scans, prototypes, strict=True)):
            state = next((state for state, axes in _SYSTEMS.items() if nodes.keys() >= set(axes)), None)
            if state is None:
                raise InputError(f"{stream.name}: scan {index + 1} has neither Cartesian nor spherical coordinates")
            wanted = [
                *_SYSTEMS[state],
                *([state] if state in nodes else []),
                *(each for each in names if each in nodes),
            ]
            limits = {each: _limits(library, scan, each, nodes[each]) for each in scaled if each in nodes}
            for columns in _chunks(stream, library, image, scan, wanted):
                # A ray without an echo has no position. Selecting also copies out of the reused buffers.
                valid = columns.get(state, np.zeros(len(columns[wanted[0]]))) == 0
                xyz = np.column_stack([columns[axis][valid] for axis in _SYSTEMS[state]])
                fields = {
                    name: _field(library, stored, nodes[stored], columns[stored][valid], limits.get(stored))
                    if stored in nodes
                    else _missing(name, len(xyz))
                    for stored, name in names.items()
                }
                xyz = _posed(stream.name, scan, _cartesian(xyz) if state.startswith("spherical") else xyz)
                yield PointCloud(xyz, fields | {"scan_index": np.full(len(xyz), index, np.int32)})


def _prototype(library: Any, scan: Any) -> dict[str, Any]:
    """Return the numeric fields of a scan's points."""
    prototype = library.StructureNode(scan["points"].prototype())
    names = (prototype.get(index).elementName() for index in range(prototype.childCount()))
    numeric = (library.FloatNode, library.IntegerNode, library.ScaledIntegerNode)
    return {name: node for name in names if isinstance(node := prototype[name], numeric)}


def _field_names(name: str, prototypes: list[dict[str, Any]]) -> dict[str, str]:
    """Return the standard name of each field that any scan has."""
    present = dict.fromkeys(each for prototype in prototypes for each in prototype)
    stored = [each for each in present if not each.startswith(("cartesian", "spherical"))]
    if len(stored) > MOST_COLUMNS:
        raise InputError(f"{name}: {len(stored)} fields are more than the limit of {MOST_COLUMNS}")
    # An extension's fields have a prefix, as in `nor:normalX`.
    plain = [_RENAMED.get(each) or re.sub(r"(?<=[a-z])(?=[A-Z])", "_", each.split(":")[-1]) for each in stored]
    require_one_label(name, plain)
    return dict(zip(stored, canonical_names(plain, [*AXES, "scan_index"]), strict=True))


def _chunks(stream: BinaryIO, library: Any, image: Any, scan: Any, names: list[str]) -> Iterator[dict[str, np.ndarray]]:
    count, held = scan["points"].childCount(), 0
    capacity = next(spans(count, 8 * len(names))).stop
    arrays, buffers = {name: np.empty(capacity) for name in names}, library.VectorSourceDestBuffer()
    for name, array in arrays.items():
        buffers.append(library.SourceDestBuffer(image, name, array, capacity, True, True))
    with closing(scan["points"].reader(buffers)) as reader:
        while size := reader.read():
            held += size
            yield {name: array[:size] for name, array in arrays.items()}
    if held != count:
        raise wrong_count(stream, count, held)


def _missing(name: str, count: int) -> np.ndarray:
    """Return the values of a field that a scan lacks."""
    if name in (*COLOUR, "return_number", "number_of_returns"):
        return np.zeros(count, np.uint16)  # as in LAS
    return np.full(count, -1, np.int32) if name == LABEL else np.full(count, np.nan, np.float32)


def _stated_limits(scan: Any, stored: str) -> tuple[float, float] | None:
    """Return the least and greatest colour or intensity that a scan's sensor can give, if it says."""
    paths = [f"{'color' if stored in _COLOURS else stored}Limits/{stored}{end}" for end in ("Minimum", "Maximum")]
    low, high = (_number(scan[path]) for path in paths) if all(map(scan.isDefined, paths)) else (0, 0)
    return (low, high) if 0 < high - low < 1e30 else None  # some writers state the whole range of a float


def _limits(library: Any, scan: Any, stored: str, node: Any) -> tuple[float, float]:
    own = (node.minimum(), node.maximum()) if isinstance(node, library.IntegerNode) else (0, 1)
    return _stated_limits(scan, stored) or own


def _field(library: Any, stored: str, node: Any, values: np.ndarray, limits: tuple[float, float] | None) -> np.ndarray:
    """Return the values in their type. With `limits`, an intensity runs from 0 to 1, and a colour has 16 bits."""
    if limits:
        shares = (values - limits[0]) / ((limits[1] - limits[0]) or 1)
        if stored == "intensity":
            return shares.astype(np.float32)
        return np.rint(np.clip(np.nan_to_num(shares), 0, 1) * 65535).astype(np.uint16)
    if isinstance(node, library.IntegerNode):
        narrow = _INT32.min <= node.minimum() and node.maximum() < _INT32.max
        return values.astype(np.int32 if narrow else np.int64) + (stored == "returnIndex")  # which counts from 0
    return values.astype(np.float32) if stored == "intensity" else values


def _number(node: Any) -> float:
    return node.scaledValue() if hasattr(node, "scaledValue") else node.value()


def _cartesian(spherical: np.ndarray) -> np.ndarray:
    distance, azimuth, elevation = spherical.T
    flat = distance * np.cos(elevation)
    return np.column_stack([flat * np.cos(azimuth), flat * np.sin(azimuth), distance * np.sin(elevation)])


def _posed(name: str, scan: Any, xyz: np.ndarray) -> np.ndarray:
    # By name: the order of a pose's entries differs between writers.
    if scan.isDefined("pose") and scan["pose"].isDefined("rotation"):
        from scipy.spatial.transform import Rotation

        quaternion = [_number(scan["pose"]["rotation"][part]) for part in "xyzw"]
        if not 0 < np.linalg.norm(quaternion) < np.inf:
            raise InputError(f"{name}: a scan's pose has no valid rotation: {quaternion}")
        xyz = xyz @ Rotation.from_quat(quaternion).as_matrix().T
    if scan.isDefined("pose") and scan["pose"].isDefined("translation"):
        xyz = xyz + np.array([_number(scan["pose"]["translation"][axis]) for axis in AXES])
    return xyz
