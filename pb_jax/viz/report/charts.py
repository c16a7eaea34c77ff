"""The charts of a report. Each is a figure of its own, narrow enough for a phone."""

import itertools
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from pb_jax.evaluation.metrics import ratio
from pb_jax.system.wording import short
from pb_jax.viz.figures import add_legend
from pb_jax.viz.palette import class_colours, run_colours
from pb_jax.viz.report import results
from pb_jax.viz.report.results import ANGLES, BOUNDARIES, CLASSES, OVERALL, Group, Rows

WIDTH = 3.7  # inches
_CURVES = {"loss": "Training loss", "semantic_loss": "Semantic loss", "val_miou": "Validation mIoU, %"}
_MARKERS = "osD^vP"
_NUMBERED_CLASSES = 20  # a larger confusion matrix has no room for numbers


def charts_of(groups: Sequence[Group]) -> dict[str, list[Figure]]:
    """Return the charts for which some run has numbers, under their headings. Call it inside `plain_style`."""
    order = results.class_names(groups)
    bars = {title: _bars(groups, title, rows) for title, rows in results.score_tables(groups).items()}
    sections = {
        "Training": [_curves(groups, key) for key in _CURVES if any(group.curves(key) for group in groups)],
        "Scores": [bars[title] for title in (OVERALL, CLASSES) if title in bars],
        "Confusion, in % of each true class": [_confusion(group, order) for group in groups if group.confusion().any()],
        "Boundaries": [bars[title] for title in (BOUNDARIES, ANGLES) if title in bars],
    }
    return {heading: charts for heading, charts in sections.items() if charts}


def _new_chart(title: str, width: float, height: float) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(width, height), layout="constrained")
    figure.suptitle(title, x=0.012, ha="left", weight="bold", size=11)
    return figure, figure.add_subplot()


def _comparison(groups: Sequence[Group], title: str, height: float) -> tuple[Figure, Axes, list[dict]]:
    """Return an empty chart with a legend of the groups, and each group's colour and marker."""
    figure, axes = _new_chart(title, WIDTH, height + 0.22 * len(groups))
    pairs = zip(run_colours(len(groups)), itertools.cycle(_MARKERS))
    styles = [{"color": colour, "marker": marker, "markersize": 4} for colour, marker in pairs]
    lines = [Line2D([], [], **style) for style in styles]
    add_legend(figure, lines, [short(group.name, 32) for group in groups], loc="outside lower center")
    return figure, axes, styles


def _curves(groups: Sequence[Group], key: str) -> Figure:
    figure, axes, styles = _comparison(groups, _CURVES[key], 2.7)
    for group, style in zip(groups, styles, strict=True):
        curves = group.curves(key)
        if len(curves) > 1:
            for curve in curves:
                axes.plot(*curve, color=style["color"], linewidth=0.5, alpha=0.5, marker=".", markevery=[-1])
            steps, mean, deviation = results.mean_curve(curves)
            axes.fill_between(steps, mean - deviation, mean + deviation, color=style["color"], alpha=0.2, linewidth=0)
            axes.plot(steps, mean, markevery=max(1, len(steps) // 5), **style)
        elif curves:
            axes.plot(*curves[0], markevery=max(1, curves[0].shape[1] // 5), **style)
    axes.set(xlabel="step", xlim=(0, None))
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=(1, 2, 5, 10)))
    axes.grid()
    return figure


def _bars(groups: Sequence[Group], title: str, rows: Rows) -> Figure:
    """Draw a bar for each score and group, under the score's name, which so has the chart's whole width."""
    pitch = len(groups) + 1.4  # in bars, from one score to the next
    figure, axes, styles = _comparison(groups, title, 0.5 + 0.2 * pitch * len(rows))
    tops = pitch * np.arange(len(rows))
    for number, style in enumerate(styles):
        scores = [row[number] for row in rows.values()]
        means, deviations = np.nan_to_num(np.array(scores, float)).T
        bars = axes.barh(tops + number + 1, means, 0.85, xerr=deviations, color=style["color"])
        axes.bar_label(bars, list(map(str, scores)), padding=3)
    colours = {
        name: colour
        for group in reversed(groups)
        for name, colour in zip(group.classes.names, class_colours(group.classes.written_codes.tolist()), strict=True)
    }
    for top, name in zip(tops, rows, strict=True):
        if title == CLASSES:
            axes.plot(2, top, marker="s", markersize=8, color=colours[name], clip_on=False)
        axes.text(7 if title == CLASSES else 0, top, short(name, 32), va="center")
    axes.set(xlim=(0, 180 if title == ANGLES else 140), ylim=(pitch * len(rows) - 0.7, -0.7))  # with room for labels
    axes.set_axis_off()
    return figure


def _confusion(group: Group, order: Sequence[str]) -> Figure:
    names = [name for name in order if name in group.classes.names]
    rows = [group.classes.names.index(name) for name in names]
    counts = group.confusion()[np.ix_(rows, rows)]
    shares = 100 * ratio(counts, counts.sum(axis=1, keepdims=True))
    side = float(np.clip(1.7 + 0.3 * len(names), WIDTH, 3 * WIDTH))
    figure, axes = _new_chart(short(group.name, 30), side, side)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=100)
    labels, size = [short(name, 16) for name in names], min(10, 600 / len(names))
    axes.set_xticks(range(len(names)), labels, rotation=40, ha="right", rotation_mode="anchor", size=size)
    axes.set_yticks(range(len(names)), labels, size=size)
    axes.set(xlabel="predicted", ylabel="true")
    axes.spines[:].set_visible(False)
    for true, predicted in np.argwhere(shares >= 0.5) if len(names) <= _NUMBERED_CLASSES else ():
        share = shares[true, predicted]
        axes.text(predicted, true, f"{share:.0f}", ha="center", va="center", color="white" if share > 55 else "black")
    return figure
