"""Reads text files of one point a line, and copies them with a prediction."""

import codecs
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np

from pb_jax.errors import InputError
from pb_jax.io.cloud import PointCloud
from pb_jax.io.fields import AXES
from pb_jax.io.formats import records, text_layout
from pb_jax.io.formats.text_layout import MISSING, SWAP_MARKS, TextLayout, read_layout, split
from pb_jax.io.prediction import PredictedFields
from pb_jax.io.streams import wrong_count


@dataclass(frozen=True)
class _Block:
    lines: list[str]
    points: Sequence[int]  # which of the lines are points
    columns: dict[str, np.ndarray]  # each [n] float64
    promised: int = 0  # by count lines among the others: a PTS file has one for each scan


def count_points(stream: BinaryIO, columns: Sequence[str] | None = None) -> int | None:
    """Check the first lines and return None, since only reading the whole file would tell the count."""
    read_layout(stream, columns)
    return None


def metres_per_unit(stream: BinaryIO, columns: Sequence[str] | None = None) -> np.ndarray:
    """Return the metres in a unit of x, y and z, [3], as the header states them."""
    return read_layout(stream, columns).metres_per_unit


def read(stream: BinaryIO, columns: Sequence[str] | None = None) -> Iterator[PointCloud]:
    """Yield the points in chunks, in the file's own units."""
    for block in _blocks(stream, read_layout(stream, columns)):
        yield records.cloud_of(block.columns)


def _blocks(stream: BinaryIO, layout: TextLayout) -> Iterator[_Block]:
    records.check_last_number(stream, layout.decimal)
    done, held, promised = len(layout.preamble), 0, layout.count or 0
    with records.open_text(stream) as text:
        for _ in layout.preamble:
            text.readline()
        for characters in records.line_blocks(text):
            block = _regular(characters, layout) or _irregular(stream.name, characters, done, layout)
            done, held, promised = done + len(block.lines), held + len(block.points), promised + block.promised
            yield block
    if layout.count is not None and held != promised:
        raise wrong_count(stream, promised, held)


def _regular(characters: str, layout: TextLayout) -> _Block | None:
    """Parse a block at once, or return None unless every line of it is a complete point."""
    if any(mark in characters for mark in text_layout.COMMENTS) or not characters.strip():
        return None
    lines = plain = characters.split("\n")
    separator = layout.separator
    if layout.decimal == ",":
        plain, separator = characters.translate(SWAP_MARKS).split("\n"), separator and separator.translate(SWAP_MARKS)
    # Columns that are not wanted are read too, as one letter, so that each row's length is checked.
    dtype = np.dtype([(f"f{at}", "f8" if at in layout.columns.values() else "U1") for at in range(layout.width)])
    try:
        table = np.loadtxt(plain, dtype, comments=None, delimiter=separator, quotechar='"', ndmin=1)
    except ValueError:
        return None
    columns = {name: table[f"f{at}"] for name, at in layout.columns.items()}
    return _Block(lines, range(len(lines)), columns) if len(table) == len(lines) else None


def _irregular(name: str, characters: str, done: int, layout: TextLayout) -> _Block:
    """Parse a block line by line: pass over what is not a point, fill in missing values, and name a bad line."""
    lines, points, numbers, promised = characters.split("\n"), [], [], 0
    header = None if layout.header is None else layout.preamble[layout.header]
    wanted = [(at, field not in AXES) for field, at in layout.columns.items()]
    for index, line in enumerate(lines):
        cells = text_layout.values_of(line, layout.separator)
        if not any(cells) or text_layout.is_comment(line) or line.lstrip("\ufeff") == header:
            continue
        if layout.count is not None and (count := text_layout.count_on(cells)) is not None:
            promised += count
            continue
        points.append(index)
        if _is_whole(cells, layout):
            row = ["nan" if optional and cells[at].lower() in MISSING else cells[at] or "?" for at, optional in wanted]
            numbers.append(" ".join(row).translate(SWAP_MARKS) if layout.decimal == "," else " ".join(row))
        else:
            numbers.append("?")

    def error_at(row: int) -> InputError:
        separator = {None: "blanks", "\t": "tabs"}.get(layout.separator, repr(layout.separator))
        return InputError(
            f"{name}: line {done + points[row] + 1} is {records.shown(lines[points[row]])}, but a point here is "
            f"{layout.width} values separated by {separator}, with numbers such as 1234{layout.decimal}5 for "
            f"{', '.join(layout.columns)}; mend the line, or skip a column with --columns"
        )

    table = records.parse_table(numbers, len(wanted), error_at)
    return _Block(lines, points, dict(zip(layout.columns, table.T, strict=True)), promised)


def _is_whole(cells: list[str], layout: TextLayout) -> bool:
    """Return whether each number is sure to be in its column."""
    row, surplus = cells[: layout.width], [cell for cell in cells[layout.width :] if cell]
    if not surplus:
        return len(row) > max(layout.columns.values())
    # One stray whole number at the end is harmless if no number before it can have been split in two.
    return len(surplus) == 1 and surplus[0].isdecimal() and all(layout.decimal in cell for cell in row)


def copy(stream: BinaryIO, out: BinaryIO, prediction: PredictedFields, columns: Sequence[str] | None = None) -> None:
    """Write the same text to `out`, with the prediction in the label column or in further columns."""
    layout = read_layout(stream, columns)
    places = prediction.places(layout.columns)
    added = [name for name in [prediction.field, *places.values()] if name not in layout.columns]
    indices = layout.columns | {name: layout.width + at for at, name in enumerate(added)}

    stream.seek(0)
    out.write(codecs.BOM_UTF8 if stream.read(3) == codecs.BOM_UTF8 else b"")
    preamble = _preamble(layout, added, stream.name.lower().endswith(".csv"))
    records.write_lines(out, preamble, layout.newline)
    repeated = {} if layout.header is None else {layout.preamble[layout.header]: preamble[layout.header]}
    done = 0
    for block in _blocks(stream, layout):
        lines = [repeated.get(line.lstrip("\ufeff"), line) for line in block.lines]
        if block.points:
            rows = slice(done, done := done + len(block.points))
            values = prediction.values(rows, block.columns, places)
            changes = {indices[name]: _spelt(each, layout) for name, each in values.items()}
            cells = (_padded(split(lines[at], layout.separator), layout.width) for at in block.points)
            for at, line in zip(block.points, records.edited(cells, changes, layout.separator or " "), strict=True):
                lines[at] = line
        records.write_lines(out, lines, layout.newline)


def _padded(cells: list[str], width: int) -> list[str]:
    return cells if len(cells) == width else (cells + [""] * width)[:width]


def _spelt(values: np.ndarray, layout: TextLayout) -> list[str]:
    cells = records.as_text(values)
    if layout.decimal == "." or values.dtype.kind != "f":
        return cells
    quote = '"' if layout.separator == "," else ""
    return [quote + cell.replace(".", ",") + quote for cell in cells]


def _preamble(layout: TextLayout, added: list[str], csv: bool) -> list[str]:
    """Return the lines before the points, with the new columns named. A file without a header gets one."""
    lines, separator = list(layout.preamble), layout.separator or " "
    if layout.header is None:
        names = {at: name for name, at in layout.columns.items()}
        header = separator.join([*(names.get(at, "_") for at in range(layout.width)), *added])
        lines.insert(0, header if csv else f"# {header}")
    else:
        cells = split(lines[layout.header], layout.separator)
        lines[layout.header] = separator.join([*(_padded(cells, layout.width) if layout.separator else cells), *added])
    return lines
