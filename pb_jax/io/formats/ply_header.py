"""The text header of a PLY file."""

from dataclasses import dataclass, field
from typing import BinaryIO

import numpy as np

from pb_jax.errors import InputError
from pb_jax.io.encoding import decode
from pb_jax.io.fields import AXES, canonical_names, require_one_label
from pb_jax.io.streams import LONGEST_LINE, cut_off

_CLASSIC = {"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4"}
_CLASSIC |= {"float": "f4", "double": "f8"}
_TYPES = {name: np.dtype(code) for name, code in _CLASSIC.items()}
_TYPES |= {np.dtype(code).name: np.dtype(code) for code in [*_CLASSIC.values(), "i8", "u8"]}
_BYTE_ORDERS = {"ascii": "", "binary_little_endian": "<", "binary_big_endian": ">"}


@dataclass(frozen=True)
class Property:
    """One value, or one list of values, in each row of an element."""

    name: str
    dtype: np.dtype
    counter: np.dtype | None  # the type of a list's length
    line: int  # its index in the header's lines


@dataclass(frozen=True)
class Element:
    """A table of the file, such as its vertices or faces."""

    name: str
    count: int
    properties: list[Property] = field(default_factory=list)


@dataclass(frozen=True)
class Header:
    """The lines of a header, and what they declare."""

    lines: list[bytes]  # without line ends
    size: int  # bytes
    order: str  # "<" or ">", or empty for ASCII
    elements: list[Element]
    vertex: Element
    properties: dict[str, Property]  # of a vertex, by canonical name

    @property
    def types(self) -> dict[str, np.dtype]:
        """The type of each vertex property, by its standard name."""
        return {name: each.dtype for name, each in self.properties.items()}


def property_line(name: str, dtype: np.dtype) -> bytes:
    """Return the header line that declares a property."""
    kind = next(kind for kind, each in _TYPES.items() if each == dtype)
    return f"property {kind} {name}".encode()


def read_header(stream: BinaryIO) -> Header:
    """Parse the header, and refuse a file whose vertices have no x, y and z."""
    stream.seek(0)
    if decode(stream.readline(LONGEST_LINE)).strip().lower() != "ply":
        raise InputError(f"{stream.name}: not a PLY file (its first line is not 'ply')")
    lines, order, elements = [b"ply"], None, list[Element]()
    while lines[-1].strip() != b"end_header":
        line = stream.readline(LONGEST_LINE)
        if not line.endswith(b"\n") and line.strip() != b"end_header":
            raise cut_off(stream, "its header has no 'end_header' line")
        lines.append(line.rstrip(b"\r\n"))
        match decode(line).split():
            case [] | ["end_header"] | ["comment" | "obj_info", *_]:
                pass
            case ["format", encoding, _] if encoding in _BYTE_ORDERS:
                order = _BYTE_ORDERS[encoding]
            case ["element", name, count] if count.isdecimal() and len(count) < 20:
                elements.append(Element(name, int(count)))
            case ["property", "list", counter, kind, name] if elements and {counter, kind} <= _TYPES.keys():
                elements[-1].properties.append(Property(name, _TYPES[kind], _TYPES[counter], len(lines) - 1))
            case ["property", kind, *words] if elements and words and kind in _TYPES:
                elements[-1].properties.append(Property(" ".join(words), _TYPES[kind], None, len(lines) - 1))
            case words:
                raise InputError(f"{stream.name}: line {len(lines)} is not a PLY header line: {' '.join(words)[:60]!r}")
    if order is None:
        raise InputError(f"{stream.name}: the PLY header has no 'format' line")
    vertex = next((each for each in elements if each.name.lower() == "vertex"), Element("vertex", 0))
    return Header(lines, stream.tell(), order, elements, vertex, _named(stream.name, vertex))


def _named(name: str, vertex: Element) -> dict[str, Property]:
    stored = [each.name for each in vertex.properties]
    properties = dict(zip(canonical_names(stored), vertex.properties, strict=True))
    if missing := [axis for axis in AXES if axis not in properties]:
        found = ", ".join(stored) or "none"
        raise InputError(f"{name}: the vertices have no {'/'.join(missing)} (their properties: {found})")
    if lists := [each.name for each in vertex.properties if each.counter is not None]:
        raise InputError(f"{name}: the vertex property {lists[0]!r} is a list, which is not supported")
    require_one_label(name, stored)
    return properties
