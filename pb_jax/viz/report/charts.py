"""The charts of a report. Each fills the figure that it is given."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from pb_jax.evaluation.metrics import ratio
from pb_jax.viz.figures import add_legend, short
from pb_jax.viz.palette import class_colours, run_colours
from pb_jax.viz.report import scorecard
from pb_jax.viz.report.scorecard import Rows, Scorecard

WIDTH = 11  # inches
_CURVES = {"loss": "Training loss", "semantic_loss": "Semantic loss", "val_miou": "Validation mIoU, %"}
_MARKERS = "osD^vP"
_NUMBERED_CLASSES = 20  # a larger confusion matrix has no room for numbers


class Chart(NamedTuple):
    title: str
    height: float  # inches
    draw: Callable[[FigureBase], None]


def charts_of(cards: Sequence[Scorecard]) -> list[Chart]:
    """Those for which some run has numbers."""
    charts = []
    if keys := [key for key in _CURVES if any(card.curve(key)[0] for card in cards)]:
        charts.append(Chart("Training", 2.9 + 0.25 * math.ceil(len(cards) / 3), partial(_curves, cards, keys)))
    if rows := scorecard.class_rows(cards):
        charts.append(Chart("Scores", _bars_height(rows, cards), partial(_scores, cards)))
    if scored := [card for card in cards if "confusion" in card.scores]:
        classes = max(len(card.classes) for card in scored)
        columns = min(len(scored), 3 if classes <= 6 else 2 if classes <= 13 else 1)
        height = min(2.2 + 0.35 * classes, WIDTH / columns) * math.ceil(len(scored) / columns)
        charts.append(Chart("Confusion, in % of each true class", height, partial(_confusions, scored, columns)))
    if rows := scorecard.boundary_rows(cards):
        charts.append(Chart("Boundaries", _bars_height(rows, cards), partial(_boundaries, cards)))
    return charts


def _run_lines(cards: Sequence[Scorecard]) -> list[Line2D]:
    """Runs differ in marker as well as colour."""
    colours = run_colours(len(cards))
    return [Line2D([], [], color=colour, marker=_MARKERS[i % len(_MARKERS)]) for i, colour in enumerate(colours)]


def _run_legend(cards: Sequence[Scorecard], figure: FigureBase) -> None:
    names = [short(card.name, 36) for card in cards]
    add_legend(figure, _run_lines(cards), names, loc="outside lower center", ncols=3)


def _curves(cards: Sequence[Scorecard], keys: Sequence[str], figure: FigureBase) -> None:
    for axes, key in zip(figure.subplots(1, len(keys), squeeze=False)[0], keys, strict=True):
        for card, line in zip(cards, _run_lines(cards), strict=True):
            steps, values = card.curve(key)
            spread = max(1, len(steps) // 5)
            axes.plot(steps, values, color=line.get_color(), marker=line.get_marker(), markersize=4, markevery=spread)
        axes.set(title=_CURVES[key], xlabel="step", xlim=(0, None))
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=(1, 2, 5, 10)))
        axes.grid()
    _run_legend(cards, figure)


def _bars_height(rows: Rows, cards: Sequence[Scorecard]) -> float:
    return 0.8 + max(len(rows), 3) * (0.13 + 0.18 * len(cards)) + 0.25 * math.ceil(len(cards) / 3)


def _bars(axes: Axes, title: str, rows: Rows, cards: Sequence[Scorecard], most: float = 100) -> None:
    """A group of bars for each row, with the runs in the legend's order."""
    thickness = 0.75 / len(cards)
    for run, colour in enumerate(run_colours(len(cards))):
        values = [row[run] for row in rows.values()]
        places = np.arange(len(rows)) + (run - (len(cards) - 1) / 2) * thickness
        bars = axes.barh(places, [value or 0 for value in values], 0.9 * thickness, color=colour)
        axes.bar_label(bars, ["–" if value is None else f"{value:.1f}" for value in values], padding=3, size=9)
    axes.set_yticks(range(len(rows)), [short(name) for name in rows])
    axes.set(title=title, xlim=(0, 1.1 * most), ylim=(len(rows) - 0.5, -0.5))
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="x")


def _scores(cards: Sequence[Scorecard], figure: FigureBase) -> None:
    left, right = figure.subplots(1, 2, width_ratios=(2, 1))
    rows = scorecard.class_rows(cards)
    _bars(left, "IoU of each class, %", rows, cards)
    colours: dict[str, np.ndarray] = {}
    for card in reversed(cards):
        colours |= dict(zip(card.classes.names, class_colours(card.classes.written_codes.tolist()), strict=True))
    swatches = {"c": [colours[name] for name in rows], "marker": "s", "s": 90, "clip_on": False}
    left.scatter([-2.5] * len(rows), range(len(rows)), **swatches)
    left.tick_params(axis="y", pad=20)
    _bars(right, "Overall, %", scorecard.overall_rows(cards), cards)
    right.set_ylim(bottom=max(len(rows), 3) - 0.5)  # so that bars are as thick as on the left
    _run_legend(cards, figure)


def _boundaries(cards: Sequence[Scorecard], figure: FigureBase) -> None:
    left, right = figure.subplots(1, 2, width_ratios=(2, 1))
    _bars(left, "Scores, %", scorecard.boundary_rows(cards), cards)
    if angles := scorecard.angle_rows(cards):
        _bars(right, "Direction error, degrees", angles, cards, most=90)
        right.set_ylim(left.get_ylim())
    else:
        right.set_axis_off()
    _run_legend(cards, figure)


def _confusions(cards: Sequence[Scorecard], columns: int, figure: FigureBase) -> None:
    for index, card in enumerate(cards):
        axes = figure.add_subplot(math.ceil(len(cards) / columns), columns, index + 1)
        counts = np.array(card.scores["confusion"])  # [true class, predicted class]
        shares = 100 * ratio(counts, counts.sum(axis=1, keepdims=True))
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=100)
        names, size = [short(name, 16) for name in card.classes.names], min(10, 400 / len(counts))
        axes.set_xticks(range(len(names)), names, rotation=40, ha="right", rotation_mode="anchor", size=size)
        axes.set_yticks(range(len(names)), names, size=size)
        axes.set(title=short(card.name, 30), xlabel="predicted", ylabel="true")
        axes.spines[:].set_visible(False)
        for true, predicted in np.argwhere(shares >= 0.5) if len(names) <= _NUMBERED_CLASSES else ():
            share = shares[true, predicted]
            colour = "white" if share > 55 else "black"
            axes.text(predicted, true, f"{share:.0f}", ha="center", va="center", size=9, color=colour)
