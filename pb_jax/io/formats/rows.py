"""Points as lines of numbers, which ASCII PLY, ASCII PCD and text files share."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice, takewhile
from typing import BinaryIO

import numpy as np

from pb_jax.errors import InputError
from pb_jax.io.cloud import spans
from pb_jax.io.fields import AXES
from pb_jax.io.streams import LONGEST_LINE, cut_off, read_at, size_of, wrong_count

_TAIL_BYTES = 4096
_TEXT_BYTES = 24  # of a value, for sizing chunks


def shown(line: str) -> str:
    return repr(line.strip()[:80])


def filled_lines(stream: BinaryIO, start: int) -> Iterator[str]:
    """The non-blank lines from byte `start` on, stripped. Latin-1 gives every byte back when it is written."""
    stream.seek(start)
    for line in iter(partial(stream.readline, LONGEST_LINE), b""):
        if len(line) == LONGEST_LINE:
            raise too_long(stream)
        if line := line.strip():
            yield line.decode("latin-1")


def too_long(stream: BinaryIO) -> InputError:
    return cut_off(stream, f"a line is longer than {LONGEST_LINE} characters")


def check_room(stream: BinaryIO, count: int, width: int, what: str = "points") -> None:
    """Refuses, without reading them, more rows of `width` values than the file has bytes for."""
    if count * width * 2 > size_of(stream):
        raise wrong_count(stream, count, "fewer", what)


def take_rows(
    stream: BinaryIO, lines: Iterator[str], count: int, width: int, what: str = "points"
) -> Iterator[tuple[slice, list[str]]]:
    check_room(stream, count, width, what)
    for rows in spans(count, width * _TEXT_BYTES):
        taken = list(islice(lines, rows.stop - rows.start))
        if (held := rows.start + len(taken)) < rows.stop:
            raise wrong_count(stream, count, held, what)
        yield rows, taken


def check_no_more(stream: BinaryIO, lines: Iterator[str]) -> None:
    if surplus := next(lines, None):
        raise InputError(f"{stream.name}: more rows than the header declares, starting with {shown(surplus)}")


def check_last_number(stream: BinaryIO, mark: str = ".") -> None:
    """Refuses a file that stops short of the decimals to which its other rows are padded."""
    size = min(size_of(stream), _TAIL_BYTES)
    *earlier, last = read_at(stream, size_of(stream) - size, size, "points").decode("latin-1").split("\n")
    decimals = (line.rpartition(mark)[2].strip() if mark in line else "" for line in reversed(earlier[-20:]))
    ends = list(takewhile(str.isdecimal, decimals))
    if mark not in last or last[-1].isspace() or len(ends) < 2:
        return
    padded = len({len(each) for each in ends}) == 1 and any(each.endswith("0") for each in ends)
    end = last.rpartition(mark)[2]
    if padded and not (end.isdecimal() and len(end) >= len(ends[0])):
        raise cut_off(stream, f"it ends inside the last number of {shown(last)}; if not, add a line end")


def parse_table(lines: Sequence[str], width: int, error_at: Callable[[int], InputError]) -> np.ndarray:
    """[n, width] float64 from blank-separated values. `error_at` is given the index of the first bad line."""
    table = _numbers(lines, width)
    if table is not None:
        return table
    low, high = 0, len(lines)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if _numbers(lines[low:middle], width) is None else (middle, high)
    raise error_at(low)


def _numbers(lines: Sequence[str], width: int) -> np.ndarray | None:
    try:
        table = np.loadtxt(lines, comments=None, ndmin=2) if any(map(str.split, lines)) else np.empty((0, width))
    except ValueError:
        return None
    return table if table.shape == (len(lines), width) else None


def typed_columns(name: str, rows: slice, lines: list[str], types: Mapping[str, np.dtype]) -> dict[str, np.ndarray]:
    """The values of `lines` in the types that a header declares for them."""
    width = sum(dtype.itemsize // dtype.base.itemsize for dtype in types.values())

    def error_at(row: int) -> InputError:
        wanted = f"should be {width} numbers separated by blanks"
        return InputError(f"{name}: point {rows.start + row + 1} {wanted}, but is {shown(lines[row])}")

    table, columns, start = parse_table(lines, width, error_at), {}, 0
    for field, dtype in types.items():
        values = table[:, start : (start := start + dtype.itemsize // dtype.base.itemsize)].reshape(-1, *dtype.shape)
        # Coordinates keep every digit of the text: writers declare `float` even for georeferenced ones.
        with np.errstate(invalid="ignore", over="ignore"):
            columns[field] = values.astype(np.float64 if field in AXES else dtype.base)
        if columns[field].dtype.kind != "f" and (wrong := columns[field] != values).any():
            row = int(wrong.nonzero()[0][0])
            raise InputError(
                f"{name}: point {rows.start + row + 1} has {field} = {values[row]}, "
                f"which the declared type {dtype.base} cannot hold"
            )
    return columns


def as_text(values: np.ndarray) -> list[str]:
    """Nine digits give a float32 back exactly."""
    return list(map("{:.9g}".format if values.dtype.kind == "f" else str, values.tolist()))


def edited(rows: Iterable[list[str]], changes: Mapping[int, list[str]], separator: str = " ") -> Iterator[str]:
    """Joins each row's cells, with the columns in `changes` replaced or appended. The others keep their digits."""
    ordered = sorted(changes.items())
    for row, cells in enumerate(rows):
        for index, values in ordered:
            cells[index : index + 1] = [values[row]]
        yield separator.join(cells)


def write_lines(out: BinaryIO, lines: Iterable[str]) -> None:
    out.write("\n".join([*lines, ""]).encode("latin-1"))
