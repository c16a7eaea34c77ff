"""CSV files that a spreadsheet opens as they are meant."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence

# What a spreadsheet would take for a formula, or for a number, date or truth value, even inside quotes.
_NOT_TEXT = re.compile(
    r"\s*([=+\-@\uff1d\uff0b\uff0d\uff20].*|[\d\s.,:/$(e+-]*\d[\s%)]*|true|false)", re.DOTALL | re.IGNORECASE
)


def csv_bytes(columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> bytes:
    """Return a table in which all text stays text. A column that a row lacks is left empty."""
    stream = io.StringIO()
    table = [columns, *([row.get(column) for column in columns] for row in rows)]
    csv.writer(stream, quoting=csv.QUOTE_NONNUMERIC).writerows(map(_as_text, cells) for cells in table)
    # Without a byte order mark, Excel reads anything beyond ASCII in a local code page.
    return stream.getvalue().encode("utf-8" if stream.getvalue().isascii() else "utf-8-sig", errors="replace")


def _as_text(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _NOT_TEXT.fullmatch(cell) else cell
