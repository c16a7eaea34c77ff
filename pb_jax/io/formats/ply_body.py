"""Walks the body of a PLY file, binary or ASCII, and makes sure that all of it is there."""

from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

from pb_jax.io.formats import records
from pb_jax.io.formats.ply_header import Element, Header
from pb_jax.io.streams import BLOCK_BYTES, cut_off, read_at, size_of, wrong_count


def vertex_bytes(stream: BinaryIO, header: Header) -> tuple[int, int]:
    """Return where the vertices of a binary file start and stop."""
    bounds = [header.size]
    for element in header.elements:
        bounds.append(_end_of(stream, element, bounds[-1], header.order))
    surplus = size_of(stream) - bounds[-1]
    if surplus >= records.record_type(header.types, header.order).itemsize and read_at(
        stream, bounds[-1], min(surplus, BLOCK_BYTES), "data"
    ).strip(b"\0\r\n "):
        raise cut_off(stream, f"it holds {surplus} bytes more than its header declares")
    index = header.elements.index(header.vertex)
    return bounds[index], bounds[index + 1]


def binary_vertices(stream: BinaryIO, header: Header, start: int) -> Iterator[tuple[slice, dict[str, np.ndarray]]]:
    """Yield the rows and the columns of each chunk of the vertices that begin at byte `start`."""
    dtype = records.record_type(header.types, header.order)
    for rows, table in records.read_records(stream, start, header.vertex.count, dtype):
        yield rows, {name: table[name] for name in header.properties}


def _end_of(stream: BinaryIO, element: Element, start: int, order: str) -> int:
    done, run = 0, 1
    while done < element.count and element.properties:
        # Of the record at `start`: its bytes, and those that are list lengths.
        size, counters = 0, list[int]()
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
            raise wrong_count(stream, element.count, done, _rows_of(element))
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


def text_rows(stream: BinaryIO, header: Header) -> Iterator[tuple[Element, slice, list[str]]]:
    """Yield the non-blank lines of an ASCII file, in chunks, element by element."""
    records.check_last_number(stream)
    remaining = records.filled_lines(stream, header.size)
    for element in (each for each in header.elements if each.properties):
        for rows, lines in records.take_rows(
            stream, remaining, element.count, len(element.properties), _rows_of(element)
        ):
            if not _complete(lines[-1].split(), element):
                raise cut_off(stream, f"{element.name} row {rows.stop} has too few values: {records.shown(lines[-1])}")
            yield element, rows, lines
    records.check_no_more(stream, remaining)


def _complete(words: list[str], element: Element) -> bool:
    needed = 0
    for each in element.properties:
        if each.counter is not None and needed < len(words) and words[needed].isdecimal():
            needed += int(words[needed][:20])
        needed += 1
    return needed <= len(words)
