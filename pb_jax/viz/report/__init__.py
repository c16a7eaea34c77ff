"""Lays out the charts of several runs as one web page or one PNG."""

from collections.abc import Sequence

from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from pb_jax.viz.figures import plain_style, png_bytes, short
from pb_jax.viz.report import scorecard
from pb_jax.viz.report.charts import WIDTH, Chart, charts_of
from pb_jax.viz.report.scorecard import Scorecard
from pb_jax.viz.templating import base64_text, render

_DPI = 130
_HEADING, _LINE = 0.5, 0.24  # inches
_NO_DATA = "For all the scores, name labelled data with --data."


def _missing(cards: Sequence[Scorecard]) -> list[str]:
    return [] if scorecard.boundary_rows(cards) else [_NO_DATA]


def report_html(cards: Sequence[Scorecard]) -> bytes:
    def image(chart: Chart) -> str:
        with plain_style():
            figure = Figure(figsize=(WIDTH, chart.height), dpi=_DPI, layout="constrained")
            chart.draw(figure)
            return base64_text(png_bytes(figure))

    tables = {
        "Overall, %": scorecard.overall_rows(cards),
        "IoU of each class, %": scorecard.class_rows(cards),
        "Boundaries, %": scorecard.boundary_rows(cards),
        "Direction error, degrees": scorecard.angle_rows(cards),
    }
    images = {chart.title: image(chart) for chart in charts_of(cards)}
    tables = {title: rows for title, rows in tables.items() if rows}
    return render("report.html", cards=cards, notes=_missing(cards), images=images, tables=tables)


def report_png(cards: Sequence[Scorecard]) -> bytes:
    charts = charts_of(cards)
    lines = [
        f"{short(card.name, 36)}: {short(card.basis, 150 - min(len(card.name), 36))}" for card in cards
    ] + _missing(cards)
    heights = [chart.height + _HEADING for chart in charts] + [_LINE * (len(lines) + 1)]
    with plain_style():
        figure = Figure(figsize=(WIDTH, sum(heights)), dpi=_DPI, layout=ConstrainedLayoutEngine(h_pad=0.08, w_pad=0.12))
        grid = figure.add_gridspec(len(heights), height_ratios=heights)
        *parts, footer = (figure.add_subfigure(grid[row]) for row in range(len(heights)))
        for part, chart in zip(parts, charts, strict=True):
            part.suptitle(chart.title, x=0.01, ha="left", size=14, weight="bold")
            chart.draw(part)
        footer.text(0.01, 0.5, "\n".join(lines), va="center", color="0.35", size=9, linespacing=1.5)
        return png_bytes(figure)
