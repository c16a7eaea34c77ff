"""Reads and writes points as rows of values, binary or ASCII, for the PLY, PCD, NumPy and text formats."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice, takewhile
from pathlib import Path
from typing import BinaryIO, TextIO

import numpy as np

from pb_jax.errors import InputError
from pb_jax.io import cloud
from pb_jax.io.cloud import PointCloud, spans
from pb_jax.io.encoding import decode, encode, text_reader
from pb_jax.io.fields import AXES, LazyFields
from pb_jax.io.streams import LONGEST_LINE, cut_off, open_input, read_at, size_of, wrong_count

_TAIL_BYTES = 4096
_TEXT_BYTES = 24  # of a value, for sizing chunks
_SHORTEST_ROW = len("0 0 0\n")


def cloud_of(columns: Mapping[str, np.ndarray]) -> PointCloud:
    """Return the cloud made of `columns`, which are [n] and have their canonical names."""
    with np.errstate(invalid="ignore", over="ignore"):  # `checked` names a NaN or an infinity
        xyz = np.stack([columns[axis] for axis in AXES], axis=1, dtype=np.float64)
    fields = {name: each for name, each in columns.items() if name not in AXES}
    native = {name: partial(each.astype, each.dtype.newbyteorder("=")) for name, each in fields.items()}
    return PointCloud(xyz, LazyFields(native))


def split_vectors(columns: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return `columns` with each [n, k] one split into k of [n], named `<name>_0` and so on."""
    flat: dict[str, np.ndarray] = {}
    for name, values in columns.items():
        parts = values.reshape(len(values), math.prod(values.shape[1:])).T
        flat |= {name: parts[0]} if len(parts) == 1 else {f"{name}_{index}": each for index, each in enumerate(parts)}
    return flat


def label_type(present: np.dtype | None, codes: Sequence[int]) -> np.dtype:
    """Return the type for the field of class codes: its `present` one if that holds all `codes`, or else int32."""
    wanted = np.array(codes, np.int64)
    return present if present is not None and (wanted.astype(present) == wanted).all() else np.dtype(np.int32)


# Binary rows


def record_type(types: Mapping[str, np.dtype], order: str) -> np.dtype:
    """Return the type of a binary row with the fields `types`, in the byte order "<" or ">"."""
    return np.dtype(list(types.items())).newbyteorder("<" if order == "<" else ">")


def read_records(stream: BinaryIO, start: int, count: int, dtype: np.dtype) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield the row numbers and the records of each chunk of the `count` rows that begin at byte `start`."""
    for rows in spans(count, dtype.itemsize):
        size = (rows.stop - rows.start) * dtype.itemsize
        yield rows, np.frombuffer(read_at(stream, start + rows.start * dtype.itemsize, size, "points"), dtype)


def packed(columns: Mapping[str, np.ndarray], dtype: np.dtype) -> memoryview:
    """Return the bytes of the rows of type `dtype` that hold `columns`."""
    records = np.empty(len(next(iter(columns.values()))), dtype)
    for name in dtype.names or ():
        records[name] = columns[name]
    return records.view(np.uint8).data


# ASCII rows


def shown(line: str) -> str:
    """Return the start of `line` in quotes, for a message."""
    return repr(line.strip()[:80])


def open_text(stream: BinaryIO) -> TextIO:
    """Open the file of `stream` once more, as text."""
    return text_reader(open_input(Path(stream.name)))


def line_blocks(text: TextIO) -> Iterator[str]:
    """Yield the rest of `text` in blocks of whole lines, without the last line end. A block fits in a chunk."""
    while block := text.read(max(cloud.CHUNK_POINTS - 1, 1) * _SHORTEST_ROW):
        if len(rest := text.readline(LONGEST_LINE)) == LONGEST_LINE:
            raise InputError(f"{text.name}: the file is damaged: a line is longer than {LONGEST_LINE} characters")
        yield (block + rest).removesuffix("\n")


def filled_lines(stream: BinaryIO, start: int) -> Iterator[str]:
    """Yield the lines from byte `start` on that are not blank, stripped."""
    with open_text(stream) as text:
        text.buffer.seek(start)
        for block in line_blocks(text):
            yield from filter(None, map(str.strip, block.split("\n")))


def check_room(stream: BinaryIO, count: int, width: int, what: str = "points") -> None:
    """Refuse, without reading them, more rows of `width` values than the file has bytes for."""
    if count * width * 2 > size_of(stream):
        raise wrong_count(stream, count, "fewer", what)


def take_rows(
    stream: BinaryIO, lines: Iterator[str], count: int, width: int, what: str = "points"
) -> Iterator[tuple[slice, list[str]]]:
    """Yield the row numbers and the lines of each chunk of the next `count` lines, and refuse fewer."""
    check_room(stream, count, width, what)
    for rows in spans(count, width * _TEXT_BYTES):
        taken = list(islice(lines, rows.stop - rows.start))
        if (held := rows.start + len(taken)) < rows.stop:
            raise wrong_count(stream, count, held, what)
        yield rows, taken


def check_no_more(stream: BinaryIO, lines: Iterator[str]) -> None:
    """Refuse the file if any of its `lines` are left over."""
    if surplus := next(lines, None):
        raise InputError(f"{stream.name}: more rows than the header declares, starting with {shown(surplus)}")


def check_last_number(stream: BinaryIO, mark: str = ".") -> None:
    """Refuse a file that stops short of the decimals to which its other rows are padded."""
    size = min(size_of(stream), _TAIL_BYTES)
    *earlier, last = decode(read_at(stream, size_of(stream) - size, size, "points")).split("\n")
    decimals = (line.rpartition(mark)[2].strip() if mark in line else "" for line in reversed(earlier[-20:]))
    ends = list(takewhile(str.isdecimal, decimals))
    if mark not in last or last[-1].isspace() or len(ends) < 2:
        return
    padded = len({len(each) for each in ends}) == 1 and any(each.endswith("0") for each in ends)
    end = last.rpartition(mark)[2]
    if padded and not (end.isdecimal() and len(end) >= len(ends[0])):
        raise cut_off(stream, f"it ends inside the last number of {shown(last)}; if not, add a line end")


def parse_table(lines: Sequence[str], width: int, error_at: Callable[[int], InputError], first: int = 0) -> np.ndarray:
    """Return the blank-separated numbers [n, width] of `lines`, or raise `error_at(index of the first bad line)`."""
    with suppress(ValueError):
        return np.loadtxt(lines, comments=None).reshape(len(lines), width) if lines else np.empty((0, width))
    if not (half := len(lines) // 2):
        raise error_at(first)
    parse_table(lines[:half], width, error_at, first)
    return parse_table(lines[half:], width, error_at, first + half)  # raises, since the first half did not


def typed_columns(name: str, rows: slice, lines: list[str], types: Mapping[str, np.dtype]) -> dict[str, np.ndarray]:
    """Return the values of `lines` by field, in the `types` that a header declares for them."""
    width = sum(math.prod(dtype.shape) for dtype in types.values())

    def error_at(row: int) -> InputError:
        wanted = f"should be {width} numbers separated by blanks"
        return InputError(f"{name}: point {rows.start + row + 1} {wanted}, but is {shown(lines[row])}")

    table = parse_table(lines, width, error_at).view([(field, "f8", each.shape) for field, each in types.items()])
    columns = {}
    for field, dtype in types.items():
        values = table[field][:, 0]
        # Coordinates keep every digit of the text: writers declare `float` even for georeferenced ones.
        with np.errstate(invalid="ignore", over="ignore"):
            columns[field] = values.astype(np.float64 if field in AXES else dtype.base)
        if columns[field].dtype.kind != "f" and (wrong := columns[field] != values).any():
            row = int(wrong.nonzero()[0][0])
            cause = f"has {field} = {values[row]}, which the declared type {dtype.base} cannot hold"
            raise InputError(f"{name}: point {rows.start + row + 1} {cause}")
    return columns


def as_text(values: np.ndarray) -> list[str]:
    """Return each of `values` as text. Floats get nine digits, which give a float32 back exactly."""
    return list(map("{:.9g}".format if values.dtype.kind == "f" else str, values.tolist()))


def edited(rows: Iterable[list[str]], changes: Mapping[int, list[str]], separator: str = " ") -> Iterator[str]:
    """Yield each row's cells as a line, with the columns in `changes` replaced or appended."""
    ordered = sorted(changes.items())
    for row, cells in enumerate(rows):
        for index, values in ordered:
            cells[index : index + 1] = [values[row]]
        yield separator.join(cells)


def write_lines(out: BinaryIO, lines: Iterable[str], newline: str = "\n") -> None:
    """Write `lines`, each with a line end."""
    out.write(encode(newline.join([*lines, ""])))
