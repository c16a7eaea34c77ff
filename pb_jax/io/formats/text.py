"""Reads text files of one point a line, and copies them with a prediction."""

import codecs
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np

from pb_jax.errors import InputError
from pb_jax.io import cloud
from pb_jax.io.cloud import PointCloud
from pb_jax.io.fields import AXES
from pb_jax.io.formats.records import cloud_of
from pb_jax.io.formats.rows import as_text, check_last_number, edited, parse_table, shown, too_long
from pb_jax.io.formats.text_layout import (
    COMMENTS,
    MISSING,
    SWAP_MARKS,
    Layout,
    as_characters,
    count_on,
    is_comment,
    read_layout,
    split,
    values_of,
)
from pb_jax.io.prediction import Prediction
from pb_jax.io.streams import LONGEST_LINE, wrong_count

_SHORTEST_ROW = len("0 0 0\n")


@dataclass(frozen=True)
class Block:
    lines: list[str]
    points: Sequence[int]  # which of the lines are points
    columns: dict[str, np.ndarray]  # each [n] float64
    promised: int = 0  # by count lines among the others: a PTS file has one for each scan


def count_points(stream: BinaryIO, columns: Sequence[str] | None = None) -> int | None:
    """None, since only reading it all would tell."""
    read_layout(stream, columns)
    return None


def metres_per_unit(stream: BinaryIO, columns: Sequence[str] | None = None) -> np.ndarray:
    return read_layout(stream, columns).metres_per_unit


def read(stream: BinaryIO, columns: Sequence[str] | None = None) -> Iterator[PointCloud]:
    for block in _blocks(stream, read_layout(stream, columns)):
        yield cloud_of(block.columns)


def _blocks(stream: BinaryIO, layout: Layout) -> Iterator[Block]:
    check_last_number(stream, layout.decimal)
    done, held, promised = len(layout.preamble), 0, layout.count or 0
    with as_characters(stream) as text:
        for _ in layout.preamble:
            text.readline()
        while characters := text.read(max(cloud.CHUNK_POINTS - 1, 1) * _SHORTEST_ROW):
            if len(rest := text.readline(LONGEST_LINE)) == LONGEST_LINE:
                raise too_long(stream)
            characters = (characters + rest).removesuffix("\n")
            block = _regular(characters, layout) or _irregular(stream.name, characters, done, layout)
            done, held, promised = done + len(block.lines), held + len(block.points), promised + block.promised
            yield block
    if layout.count is not None and held != promised:
        raise wrong_count(stream, promised, held)


def _regular(characters: str, layout: Layout) -> Block | None:
    """The fast way, for a block in which every line is a complete point."""
    if any(mark in characters for mark in COMMENTS) or not characters.strip():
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
    return Block(lines, range(len(lines)), columns) if len(table) == len(lines) else None


def _irregular(name: str, characters: str, done: int, layout: Layout) -> Block:
    """Line by line: passes over what is not a point, fills in missing values, and names the first bad line."""
    lines, points, numbers, promised = characters.split("\n"), [], [], 0
    header = None if layout.header is None else layout.preamble[layout.header]
    wanted = [(at, field not in AXES) for field, at in layout.columns.items()]
    for index, line in enumerate(lines):
        cells = values_of(line, layout.separator)
        if not any(cells) or is_comment(line) or line.lstrip("\ufeff") == header:
            continue
        if layout.count is not None and (count := count_on(cells)) is not None:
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
            f"{name}: line {done + points[row] + 1} is {shown(lines[points[row]])}, but a point here is {layout.width} "
            f"values separated by {separator}, with numbers such as 1234{layout.decimal}5 for "
            f"{', '.join(layout.columns)}; mend the line, or skip a column with --columns"
        )

    table = parse_table(numbers, len(wanted), error_at)
    return Block(lines, points, dict(zip(layout.columns, table.T, strict=True)), promised)


def _is_whole(cells: list[str], layout: Layout) -> bool:
    """Whether each number is sure to be in its column."""
    row, surplus = cells[: layout.width], [cell for cell in cells[layout.width :] if cell]
    if not surplus:
        return len(row) > max(layout.columns.values())
    # One stray whole number at the end is harmless if no number before it can have been split in two.
    return len(surplus) == 1 and surplus[0].isdecimal() and all(layout.decimal in cell for cell in row)


def copy(stream: BinaryIO, out: BinaryIO, prediction: Prediction, columns: Sequence[str] | None = None) -> None:
    """The same text, with the prediction in the label column or in further columns."""
    layout = read_layout(stream, columns)
    places = prediction.places(layout.columns)
    added = [name for name in [prediction.field, *places.values()] if name not in layout.columns]
    indices = layout.columns | {name: layout.width + at for at, name in enumerate(added)}

    def write(lines: list[str]) -> None:
        out.write(layout.newline.join([*lines, ""]).encode("utf-8", "surrogateescape"))

    stream.seek(0)
    out.write(codecs.BOM_UTF8 if stream.read(3) == codecs.BOM_UTF8 else b"")
    preamble = _preamble(layout, added, stream.name.lower().endswith(".csv"))
    write(preamble)
    repeated = {} if layout.header is None else {layout.preamble[layout.header]: preamble[layout.header]}
    done = 0
    for block in _blocks(stream, layout):
        lines = [repeated.get(line.lstrip("\ufeff"), line) for line in block.lines]
        if block.points:
            rows = slice(done, done := done + len(block.points))
            values = prediction.values(rows, block.columns, places)
            changes = {indices[name]: _spelt(each, layout) for name, each in values.items()}
            cells = (_padded(split(lines[at], layout.separator), layout.width) for at in block.points)
            for at, line in zip(block.points, edited(cells, changes, layout.separator or " "), strict=True):
                lines[at] = line
        write(lines)


def _padded(cells: list[str], width: int) -> list[str]:
    return cells if len(cells) == width else (cells + [""] * width)[:width]


def _spelt(values: np.ndarray, layout: Layout) -> list[str]:
    cells = as_text(values)
    if layout.decimal == "." or values.dtype.kind != "f":
        return cells
    quote = '"' if layout.separator == "," else ""
    return [quote + cell.replace(".", ",") + quote for cell in cells]


def _preamble(layout: Layout, added: list[str], csv: bool) -> list[str]:
    """Names the new columns. A file without a header gets one, so that the copy can be read without --columns."""
    lines, separator = list(layout.preamble), layout.separator or " "
    if layout.header is None:
        names = {at: name for name, at in layout.columns.items()}
        header = separator.join([*(names.get(at, "_") for at in range(layout.width)), *added])
        lines.insert(0, header if csv else f"# {header}")
    else:
        cells = split(lines[layout.header], layout.separator)
        lines[layout.header] = separator.join([*(_padded(cells, layout.width) if layout.separator else cells), *added])
    return lines
