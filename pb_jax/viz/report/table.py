"""A report's scores as a CSV file."""

from collections.abc import Sequence

import numpy as np

from pb_jax.viz.report.results import ANGLES, CLASSES, Group, Score, score_tables
from pb_jax.viz.spreadsheet import csv_bytes

_PREFIXES = {CLASSES: "IoU ", ANGLES: "direction error, "}


def report_csv(groups: Sequence[Group]) -> bytes:
    """Return a row for each run, and after each group of several a row of means and one of deviations."""
    rows: list[dict] = []
    for group in groups:
        for run in group.runs:
            points = int(np.sum(run.scores.get("confusion", 0))) or None
            row = {"group": group.name, "run": run.name, "seed": run.seed, "step": run.step, "points": points}
            rows.append(row | _figures(Group(run.name, [run]), "mean"))
        if len(group.runs) > 1:
            rows += [{"group": group.name, "run": kind} | _figures(group, kind) for kind in Score._fields]
    return csv_bytes(["group", "run", "seed", "step", "points", *_scores(groups)], rows)


def _scores(groups: Sequence[Group]) -> dict[str, Score]:
    """Return the first group's score under each column that any group fills."""
    tables = score_tables(groups)
    return {_PREFIXES.get(title, "") + name: row[0] for title, rows in tables.items() for name, row in rows.items()}


def _figures(group: Group, kind: str) -> dict[str, float]:
    figures = {column: getattr(score, kind) for column, score in _scores([group]).items()}
    return {column: round(value, 4) for column, value in figures.items() if value is not None}
