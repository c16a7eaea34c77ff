"""A report's scores as a CSV file."""

import csv
import io
import re
from collections.abc import Sequence

import numpy as np

from pb_jax.viz.report.results import ANGLES, CLASSES, Group, Score, score_tables

_PREFIXES = {CLASSES: "IoU ", ANGLES: "direction error, "}
# What a spreadsheet would take for a formula, or for a number, date or truth value, even inside quotes.
_NOT_TEXT = re.compile(
    r"\s*([=+\-@\uff1d\uff0b\uff0d\uff20].*|[\d\s.,:/$(e+-]*\d[\s%)]*|true|false)", re.DOTALL | re.IGNORECASE
)


def report_csv(groups: Sequence[Group]) -> bytes:
    """Return a row for each run, and after each group of several a row of means and one of deviations."""
    stream = io.StringIO()
    columns = ["group", "run", "seed", "step", "points", *_scores(groups)]
    writer = csv.DictWriter(stream, columns, quoting=csv.QUOTE_NONNUMERIC)
    writer.writeheader()
    for group in groups:
        name = _as_text(group.name)
        for run in group.runs:
            points = int(np.sum(run.scores.get("confusion", 0))) or None
            row = {"group": name, "run": _as_text(run.name), "seed": run.seed, "step": run.step, "points": points}
            writer.writerow(row | _figures(Group(run.name, [run]), "mean"))
        if len(group.runs) > 1:
            writer.writerows({"group": name, "run": kind} | _figures(group, kind) for kind in Score._fields)
    # Without a byte order mark, Excel reads anything beyond ASCII in a local code page.
    return stream.getvalue().encode("utf-8" if stream.getvalue().isascii() else "utf-8-sig", errors="replace")


def _scores(groups: Sequence[Group]) -> dict[str, Score]:
    """Return the first group's score under each column that any group fills."""
    tables = score_tables(groups)
    return {_PREFIXES.get(title, "") + name: row[0] for title, rows in tables.items() for name, row in rows.items()}


def _figures(group: Group, kind: str) -> dict[str, float]:
    figures = {column: getattr(score, kind) for column, score in _scores([group]).items()}
    return {column: round(value, 4) for column, value in figures.items() if value is not None}


def _as_text(name: str) -> str:
    return f"'{name}" if _NOT_TEXT.fullmatch(name) else name
