"""Reads S3DIS's `x y z r g b` text. A compiled scanner takes the plain lines, and Python mends the others."""

import logging
import math
import re
from pathlib import Path

import numba
import numpy as np

from pb_jax.datasets.folders import file_errors
from pb_jax.errors import InputError

log = logging.getLogger(__name__)

_COLUMNS = 6
_MAX_DAMAGED = 20  # lines in a file. The releases have at most one, so more means another kind of file.
_MAX_DIGITS = 15  # up to here the digits are an exact float64, and one division rounds as float() does
_STRAY = re.compile(rb"[^\t\x20-\x7e]")
_NEWLINE, _RETURN, _TAB, _SPACE, _MINUS, _POINT, _ZERO, _NINE = b"\n\r\t -.09"


@file_errors()
def read_rows(path: Path) -> np.ndarray:
    """Return the rows [N, 6] float64 of a file. A damaged line is repaired or dropped, with a warning."""
    data = path.read_bytes() + b"\n"  # so that the last line ends like the others
    text = np.frombuffer(data, np.uint8)
    rows = np.empty((np.count_nonzero(text == _NEWLINE), _COLUMNS))
    damaged: list[tuple[int, bytes, str]] = []  # line number, content, what was done
    start = count = number = 0
    while len(damaged) <= _MAX_DAMAGED:
        start, count, number = _scan(text, rows, start, count, number)
        if start == len(data):
            break
        end = data.index(b"\n", start)
        line = data[start:end].rstrip(b"\r")
        start, number = end + 1, number + 1
        values = parse_line(line)
        if not values or _STRAY.search(line):
            damaged.append((number, line[:80], f"read as {values}" if values else "dropped"))
        if values:
            rows[count] = values
            count += 1
    if len(damaged) > _MAX_DAMAGED or (damaged and not count):
        number, line, _ = damaged[0]
        raise InputError(f"{path}: expected lines of 'x y z r g b', but line {number} is {line!r}")
    for number, line, outcome in damaged:
        log.warning("%s, line %d: damaged line %r %s", path, number, line, outcome)
    return rows[:count]


def parse_line(line: bytes) -> list[float]:
    """Return the six finite numbers of `line`, or none. A stray byte is tried as a space, then as a zero."""
    for stand_in in (b" ", b"0"):
        try:
            values = [float(word) for word in _STRAY.sub(stand_in, line).split()]
        except ValueError:
            continue
        if len(values) == _COLUMNS and all(map(math.isfinite, values)):
            return values
    return []


@numba.njit(nogil=True, cache=True)
def _scan(text: np.ndarray, rows: np.ndarray, start: int, count: int, number: int) -> tuple[int, int, int]:
    """Reads lines of six plain decimals from byte `start` into `rows[count:]`, passing over blank ones.

    Stops at the start of any other line, or at the end. Returns that offset, and the rows and the lines
    read so far. `text` ends with a newline, and `rows` has a row for each newline.
    """
    column = digits = mantissa = 0
    divisor, pointed, negative = 1.0, False, False
    for at in range(start, len(text)):
        byte = text[at]
        if _ZERO <= byte <= _NINE and digits < _MAX_DIGITS:
            mantissa = mantissa * 10 + (byte - _ZERO)
            digits += 1
            if pointed:
                divisor *= 10
        elif byte == _POINT and not pointed:
            pointed = True
        elif byte == _MINUS and not (digits or pointed or negative):
            negative = True
        elif byte in (_SPACE, _NEWLINE, _RETURN, _TAB):
            if digits and column < _COLUMNS:
                rows[count, column] = (-mantissa if negative else mantissa) / divisor
                column += 1
            elif digits or pointed or negative:
                break
            digits = mantissa = 0
            divisor, pointed, negative = 1.0, False, False
            if byte == _NEWLINE:
                if 0 < column < _COLUMNS:
                    break
                start, count, number, column = at + 1, count + (column > 0), number + 1, 0
        else:
            break
    return start, count, number
