"""Lays out the charts of a report as one web page or one PNG."""

import textwrap
from collections.abc import Sequence

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from pb_jax.system.wording import short
from pb_jax.viz.figures import plain_style, png_bytes
from pb_jax.viz.report.charts import WIDTH, charts_of
from pb_jax.viz.report.results import BOUNDARIES, Group, each_alone, score_tables
from pb_jax.viz.templating import base64_text, render

_PAGE_DPI = 180  # about twice a browser's, for sharp screens
_DPI = 130
_SHEET_WIDTH, _HEADING, _LINE = round(3 * WIDTH * _DPI), 70, 28  # pixels


def report_html(groups: Sequence[Group], warnings: Sequence[str]) -> bytes:
    """Return a page with the charts, as many to a row as fit the screen, and the scores as tables."""
    with plain_style():
        sections = {
            heading: [(chart, base64_text(png_bytes(chart, _PAGE_DPI))) for chart in charts]
            for heading, charts in charts_of(groups).items()
        }
    runs = each_alone(groups)
    tables = {"The scores as a table": (groups, score_tables(groups))}
    if len(runs) > len(groups):
        tables["Each run's own scores"] = (runs, score_tables(runs))
    return render("report.html", runs=runs, warnings=warnings, notes=_notes(groups), sections=sections, tables=tables)


def report_png(groups: Sequence[Group], warnings: Sequence[str]) -> bytes:
    """Return one picture with the charts, three to a row, and under them where the scores come from."""
    notes = [f"{run.name}: {run.basis}" for group in groups for run in group.runs] + _notes(groups)
    notes += [f"Warning: {warning}" for warning in warnings]
    with plain_style():
        # Pixels count down from zero, until the sheet's height is known.
        images, texts, bottom = [], [], 0
        for heading, charts in charts_of(groups).items():
            texts.append((bottom + _HEADING - 15, heading, {"size": 14, "weight": "bold"}))
            left, top = 0, bottom + _HEADING
            for image in map(_pixels, charts):
                if left + image.shape[1] > _SHEET_WIDTH:
                    left, top = 0, bottom
                images.append((image, left, top + len(image)))
                left, bottom = left + image.shape[1], max(bottom, top + len(image))
        for line in (line for note in notes for line in textwrap.wrap(short(note, 600), 150)):
            bottom += _LINE
            texts.append((bottom, line, {"size": 9, "color": "0.35"}))
        height = bottom + _LINE
        sheet = Figure(figsize=(_SHEET_WIDTH / _DPI, height / _DPI))
        for image, left, end in images:
            sheet.figimage(image, left, height - end)
        for end, text, style in texts:
            sheet.text(0.01, 1 - end / height, text, style)
        return png_bytes(sheet, _DPI)


def _pixels(chart: Figure) -> np.ndarray:
    chart.set_dpi(_DPI)
    canvas = FigureCanvasAgg(chart)
    canvas.draw()
    return np.asarray(canvas.buffer_rgba())


def _notes(groups: Sequence[Group]) -> list[str]:
    notes = []
    if any(len(group.runs) > 1 for group in groups):
        notes.append("Runs that differ only in their seed are shown as mean ± standard deviation.")
    if BOUNDARIES not in score_tables(groups):
        notes.append("For all the scores, name labelled data with --data.")
    return notes
