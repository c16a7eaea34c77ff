"""Works out, from the first lines of a text file, how its points are written."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np

from pb_jax.errors import InputError
from pb_jax.io import units
from pb_jax.io.cloud import COLOUR, LABEL
from pb_jax.io.encoding import decode, encode
from pb_jax.io.fields import AXES, NORMAL
from pb_jax.io.formats import columns as naming
from pb_jax.io.formats.columns import SAMPLE_ROWS, NotACloud, ask_for_columns
from pb_jax.io.formats.records import check_room, open_text, shown

COMMENTS = ("#", "//")
MISSING = {"", "na", "n/a", "#n/a", "null", "none"}
SWAP_MARKS = str.maketrans(",.", ".,")  # so that a thousands point beside decimal commas is refused, not misread
_SEPARATORS = (";", "\t", "|", ",", None)  # None is any run of blanks
_SAMPLE_CHARACTERS = 1 << 18
_NUMBER = re.compile(r"[-+]?((\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?|nan|inf)", re.IGNORECASE | re.ASCII)
_SPREADSHEET_ERROR = re.compile(r"#(N/A|DIV/0!|[A-Z]+[!?])")
_TILE_NAME = re.compile(r"\.(la[sz]|ply|pcd|e57)\b", re.IGNORECASE)
_WITH_UNIT = re.compile(r"(.+?)(?:\s*[\[(](.*)[])]|[ _](m|cm|mm|ft|usft))", re.IGNORECASE)
_SYNONYMS = {"x": "x easting east e", "y": "y northing north n", "z": "z elevation elev height altitude alt h"}
_MEASURED = {"intensity", "return_number", "number_of_returns", "gps_time", *COLOUR, *NORMAL}
_ANGLES = {"lat", "latitude", "lon", "long", "longitude"}
_UNITS = {"": 1.0, "cm": 0.01, "mm": 0.001} | dict.fromkeys(["m", "meter", "meters", "metre", "metres"], 1.0)
_UNITS |= dict.fromkeys(["ft", "foot", "feet"], units.FOOT) | dict.fromkeys(["usft", "ftus"], units.US_FOOT)


@dataclass(frozen=True)
class TextLayout:
    """How the points of a text file are written."""

    preamble: list[str]  # the lines before the first point
    header: int | None  # which of them names the columns
    count: int | None  # the number on a count line
    separator: str | None
    decimal: str
    newline: str
    width: int
    columns: dict[str, int]  # of the numeric fields, by canonical name
    metres_per_unit: np.ndarray  # [3]


def is_comment(line: str) -> bool:
    """Return whether `line` is a comment, and does not merely begin with a spreadsheet's #VALUE! or the like."""
    return line.lstrip().startswith(COMMENTS) and not _SPREADSHEET_ERROR.match(line)


def split(line: str, separator: str | None) -> list[str]:
    """Return the cells of `line`, with their quotes."""
    if '"' not in line:
        return line.split(separator)
    cells, quoted = list[str](), False
    for piece in line.split(separator):
        if quoted:
            cells[-1] += (separator or " ") + piece
        else:
            cells.append(piece)
        quoted ^= piece.count('"') % 2 == 1
    return cells


def values_of(line: str, separator: str | None) -> list[str]:
    """Return the cells of `line`, without quotes and surrounding blanks."""
    return [cell.strip().strip('"').strip() for cell in split(line, separator)]


def read_layout(stream: BinaryIO, given: Sequence[str] | None) -> TextLayout:
    """Work out the layout from the first lines. The `given` column names override a header."""
    name = stream.name
    with open_text(stream) as text:
        lines = text.read(_SAMPLE_CHARACTERS).split("\n")
        lines = (lines[:-1] if text.read(1) else lines)[:SAMPLE_ROWS]
        newline = text.newlines if isinstance(text.newlines, str) else "\n"
    if any("\0" in line for line in lines):
        raise InputError(f"{name}: not a text file in UTF-8 or ASCII; save it as UTF-8")
    separator, rows = _table(name, lines)
    width = len(rows[0])
    numeric = [index for index in range(width) if _holds_numbers([row[index] for row in rows])]
    # A damaged first row must count as a row, to be refused, rather than pass for a title.
    start = next((at for at, line in enumerate(lines) if _is_row(line, separator, numeric)), None)
    if start is None:
        raise InputError(f"{name}: the numbers are not in the same columns in each line")
    preamble, cells = lines[:start], [cell for row in rows for cell in row if _NUMBER.fullmatch(cell)]
    decimal = "," if sum("," in cell for cell in cells) > sum("." in cell for cell in cells) else "."

    header, names = _header(preamble, separator, rows)
    if len(_axes(names)) < len(AXES) and _is_prose(lines[start:], separator, rows, numeric):
        raise NotACloud(f"{name}: this is prose with a few numbers in it, not a list of points")
    scale = np.ones(3)
    if given is not None:
        columns = naming.as_given(name, given, width)
    elif header is not None:
        columns = _named(name, names, width)
    else:
        columns = _unnamed(name, rows, numeric)
    if len(names) == width:
        stated = [_name_and_unit(names[columns[axis]])[1] for axis in AXES]
        if given is None and (unknown := [unit for unit in stated if unit not in _UNITS]):
            raise ask_for_columns(name, f"the unit {unknown[0]!r} is unknown; if it means metres", width)
        shared = stated[0] or stated[1]  # as in LAS, heights without a unit take the map's
        scale = np.array([_UNITS.get(unit or shared, 1.0) for unit in stated])
    # A column that is empty so far may fill with numbers or with words. Only a well-known name tells which.
    empty = [at for at in range(width) if all(row[at].lower() in MISSING for row in rows)]
    numeric += [at for field, at in columns.items() if field in _MEASURED and at in empty]
    columns = {field: at for field, at in columns.items() if at in numeric or field in (*AXES, LABEL)}
    count = _count(preamble, header, separator)
    check_room(stream, count or 0, len(AXES))
    return TextLayout(preamble, header, count, separator, decimal, newline, width, columns, scale)


def _table(name: str, lines: list[str]) -> tuple[str | None, list[list[str]]]:
    """Return the separator under which the most lines agree on their number of cells, and those lines' values."""
    lines = [line for line in lines if not is_comment(line)]
    tables = {}
    for separator in _SEPARATORS:
        rows = [values_of(line, separator) for line in lines if separator is None or separator in line]
        rows = [row for row in rows if sum(map(bool, map(_NUMBER.fullmatch, row))) >= len(AXES)]
        width = max(Counter(map(len, rows)).most_common(1), default=(0, 0))[0]
        tables[separator] = [row for row in rows if len(row) == width]
    separator, rows = max(tables.items(), key=lambda each: len(each[1]))
    if not rows:
        raise NotACloud(f"{name}: none of the first {SAMPLE_ROWS} lines holds three numbers for x, y and z")
    if lines[0].lower().startswith("ncols"):
        raise NotACloud(f"{name}: this is an Esri raster, not a list of points")
    files = {tuple(filter(_TILE_NAME.search, row)) for row in rows}
    if all(files) and len(files) == len(rows):
        raise NotACloud(f"{name}: this is an index of files, not a list of points")
    naming.check_width(name, len(rows[0]))
    return separator, rows


def _holds_numbers(cells: list[str]) -> bool:
    filled = [cell for cell in cells if cell.lower() not in MISSING]
    return 2 * sum(map(bool, map(_NUMBER.fullmatch, filled))) >= max(len(filled), 1)


def _is_row(line: str, separator: str | None, numeric: list[int]) -> bool:
    if is_comment(line):
        return False
    cells = values_of(line, separator)
    numbers = sum(bool(_NUMBER.fullmatch(cells[at])) for at in numeric if at < len(cells))
    return numbers >= 2 and 2 * numbers >= sum(bool(cell) for cell in cells[: numeric[-1] + 1]) - numeric[0]


def _is_prose(lines: list[str], separator: str | None, rows: list[list[str]], numeric: list[int]) -> bool:
    filled = [line for line in lines if any(values_of(line, separator)) and not is_comment(line)]
    worded = [line for line in filled if re.search(r"[^\W\d]{2}", line) and not _is_row(line, separator, numeric)]
    return 2 * len(worded) > len(filled) or (separator is None and len(rows) == 1 and len(rows[0]) > len(numeric))


def _header(preamble: list[str], separator: str | None, rows: list[list[str]]) -> tuple[int | None, list[str]]:
    """Return the header's index and names: the last line with x, y and z, or else with a word for every column."""
    found: tuple[int | None, list[str]] = None, []
    width = len(rows[0])
    filled = max(at + 1 for row in rows for at, cell in enumerate(row) if cell)  # rows may end in a separator
    for at, line in reversed(list(enumerate(preamble))):
        # Decoded again, names hold no stray bytes, and so any other format can store them.
        names = values_of(re.sub(r"(?<=\w) (?=[\[(])", "", decode(encode(line)).lstrip(" #/")), separator)
        while names and not names[-1]:
            names.pop()
        fits = filled <= len(names) <= width
        names += [""] * (width - len(names)) if fits else []
        if len(_axes(names)) == len(AXES):
            return at, names
        if fits and found[0] is None and (not is_comment(line) or _has_angles(names)):
            found = at, names
    return found


def _name_and_unit(stored: str) -> tuple[str, str]:
    match = _WITH_UNIT.fullmatch(stored.lower())
    return (match[1], (match[2] or match[3] or "").strip()) if match else (stored.lower(), "")


def _axes(names: list[str]) -> dict[str, int]:
    plain = [_name_and_unit(each)[0] for each in names]
    found = {axis: [plain.index(word) for word in words.split() if word in plain] for axis, words in _SYNONYMS.items()}
    return {axis: indices[0] for axis, indices in found.items() if indices}


def _has_angles(names: list[str]) -> bool:
    return any(_name_and_unit(each)[0] in _ANGLES for each in names)


def _named(name: str, names: list[str], width: int) -> dict[str, int]:
    axes = _axes(names)
    if "x" not in axes and _has_angles(names):
        raise units.unusable(name, units.DEGREES)
    if missing := [axis for axis in AXES if axis not in axes]:
        raise ask_for_columns(name, f"the header {shown(' '.join(names))} has no column {missing[0]}", width)
    if len(names) != width:
        raise ask_for_columns(name, f"the header has {len(names)} names, but the rows have {width} values", width)
    if twice := [axis for axis in AXES if [each.lower() for each in names].count(axis) > 1]:
        raise ask_for_columns(name, f"the header has two columns {twice[0]}", width)
    renamed = {at: axis for axis, at in axes.items()}
    return naming.by_name(name, [renamed.get(at, each) for at, each in enumerate(names)])


def _unnamed(name: str, rows: list[list[str]], numeric: list[int]) -> dict[str, int]:
    cells = ([row[at] for at in numeric] for row in rows)
    sample = [[float(cell.replace(",", ".")) for cell in row] for row in cells if all(map(_NUMBER.fullmatch, row))]
    words = any(cell for at, cell in enumerate(rows[0]) if at not in numeric)  # as in a list of control points
    usual = naming.usual_names(np.array(sample), name.lower().endswith(".pts")) if sample and not words else None
    if usual is None:
        raise ask_for_columns(name, f"no header says what the {len(numeric)} columns of numbers are", len(rows[0]))
    named = dict(zip(numeric, usual, strict=True))
    return naming.by_name(name, [named.get(at, naming.SKIP) for at in range(len(rows[0]))])


def count_on(cells: list[str]) -> int | None:
    """Return the number on a line that holds one whole number and nothing else, or None for any other line."""
    filled = list(filter(None, cells))
    return int(filled[0]) if len(filled) == 1 and re.fullmatch(r"[0-9]{1,19}", filled[0]) else None


def _count(preamble: list[str], header: int | None, separator: str | None) -> int | None:
    others = [line for at, line in enumerate(preamble) if at != header and not is_comment(line)]
    filled = [cells for line in others if any(cells := values_of(line, separator))]
    return count_on(filled[-1]) if filled else None
