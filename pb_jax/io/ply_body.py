"""Walks the body of a PLY file, binary or ASCII, and makes sure that all of it is there."""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import BinaryIO

import numpy as np

from pb_jax.errors import InputError
from pb_jax.io.cloud import spans
from pb_jax.io.fields import AXES
from pb_jax.io.ply_header import Element, Header
from pb_jax.io.streams import BLOCK_BYTES, cut_off, read_at, size_of, too_few


def record_type(types: Mapping[str, np.dtype], order: str) -> np.dtype:
    return np.dtype(list(types.items())).newbyteorder("<" if order == "<" else ">")


def vertex_bytes(stream: BinaryIO, header: Header) -> tuple[int, int]:
    """Where the vertices of a binary file start and stop."""
    bounds = [header.size]
    for element in header.elements:
        bounds.append(_end_of(stream, element, bounds[-1], header.order))
    index = header.elements.index(header.vertex)
    return bounds[index], bounds[index + 1]


def binary_vertices(stream: BinaryIO, header: Header, start: int) -> Iterator[tuple[slice, np.ndarray]]:
    dtype = record_type(header.types, header.order)
    for rows in spans(header.vertex.count):
        size = (rows.stop - rows.start) * dtype.itemsize
        yield rows, np.frombuffer(read_at(stream, start + rows.start * dtype.itemsize, size, "points"), dtype)


def _end_of(stream: BinaryIO, element: Element, start: int, order: str) -> int:
    done, run = 0, 1
    while done < element.count and element.properties:
        size, counters = (
            0,
            list[int](),
        )  # of the record at `start`: its bytes, and those that are list lengths
        for each in element.properties:
            length = 1
            if each.counter is not None:
                data = read_at(stream, start + size, each.counter.itemsize, _rows_of(element))
                length = int.from_bytes(data, "little" if order == "<" else "big")
                counters += range(size, size + len(data))
                size += len(data)
            size += length * each.dtype.itemsize
        room = min((size_of(stream) - start) // size, element.count - done)
        if room == 0:
            raise too_few(stream, element.count, done, _rows_of(element))
        if counters:
            # Faces mostly have as many corners as the one before, so whole runs are passed at once.
            run = min(2 * run, room, BLOCK_BYTES // size + 1)
            block = np.frombuffer(read_at(stream, start, run * size, _rows_of(element)), np.uint8)
            lengths = block.reshape(run, size)[:, counters]
            run = int((lengths != lengths[0]).any(axis=1).argmax()) or run
        else:
            run = room
        done, start = done + run, start + run * size
    return start


def _rows_of(element: Element) -> str:
    return "points" if element.name.lower() == "vertex" else f"{element.name!r} rows"


def text_rows(stream: BinaryIO, header: Header) -> Iterator[tuple[Element, slice, list[bytes]]]:
    """The non-blank lines of an ASCII file, in chunks, element by element."""
    stream.seek(header.size)
    remaining = filter(None, map(bytes.strip, stream))
    for element in header.elements:
        for rows in spans(element.count if element.properties else 0):
            lines = list(islice(remaining, rows.stop - rows.start))
            if (held := rows.start + len(lines)) < rows.stop:
                raise too_few(stream, element.count, held, _rows_of(element))
            if not _complete(lines[-1].split(), element):
                detail = f"{element.name} row {rows.stop} has too few values: {_shown(lines[-1])}"
                raise cut_off(stream, detail)
            yield element, rows, lines
    if surplus := next(remaining, None):
        raise InputError(f"{stream.name}: more rows than the header declares, starting with {_shown(surplus)}")


def _complete(words: list[bytes], element: Element) -> bool:
    needed = 0
    for each in element.properties:
        if each.counter is not None and needed < len(words) and words[needed].isdigit():
            needed += int(words[needed])
        needed += 1
    return needed <= len(words)


def _shown(line: bytes) -> str:
    return repr(line[:80].decode(errors="replace"))


def parse_vertices(name: str, header: Header, rows: slice, lines: list[bytes]) -> dict[str, np.ndarray]:
    table = _numbers(lines, len(header.properties))
    if table is None:
        low, high = 0, len(lines)
        while high - low > 1:  # bisects for the first bad line
            middle = (low + high) // 2
            bad = _numbers(lines[low:middle], len(header.properties)) is None
            low, high = (low, middle) if bad else (middle, high)
        raise InputError(
            f"{name}: point {rows.start + low + 1} should be {len(header.properties)} numbers "
            f"separated by blanks, but is {_shown(lines[low])}"
        )
    columns = {}
    for values, (field, each) in zip(table.T, header.properties.items(), strict=True):
        # Coordinates keep every digit of the text: writers declare `float` even for georeferenced ones.
        with np.errstate(invalid="ignore", over="ignore"):
            columns[field] = values.astype(np.float64 if field in AXES else each.dtype)
        if columns[field].dtype.kind != "f" and (wrong := columns[field] != values).any():
            row = int(wrong.argmax())
            raise InputError(
                f"{name}: point {rows.start + row + 1} has {each.name} = {values[row]}, "
                f"which the declared type {each.dtype} cannot hold"
            )
    return columns


def _numbers(lines: list[bytes], width: int) -> np.ndarray | None:
    try:
        table = np.loadtxt(lines, comments=None, ndmin=2, encoding="latin-1")
    except ValueError:
        return None
    return table if table.shape == (len(lines), width) else None
