"""A cloud's layers side by side in one PNG."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from pb_jax.config import given
from pb_jax.viz.cloud.layers import Drawing, Layer
from pb_jax.viz.cloud.oblique import View, look, project
from pb_jax.viz.figures import add_legend, plain_style, png_bytes, short

# Lengths are in pixels.
_PANEL = (560, 700)  # rows and columns
_HEADER, _TITLE, _KEY, _LEGEND_ROW = 100, 50, 80, 34
_ARROW_STEP = 26
_ARROW_STYLE: dict[str, Any] = {
    "angles": "xy",
    "scale_units": "xy",
    "pivot": "middle",
    "width": 0.0025,
    "headwidth": 6,
    "headaxislength": 3.5,
}
_DPI = 125
_LEGEND_ENTRIES = 30


def panels_png(drawing: Drawing) -> bytes:
    """A panel for each layer, seen obliquely; below them the levels from coarse to fine, and the class legend."""
    view = look(drawing.xyz, _PANEL, drawing.cutaway).trimmed()
    layers, columns = drawing.layers, _columns(drawing)
    width = columns * _PANEL[1]
    rows = [(layers[start : start + columns], _PANEL[1]) for start in range(0, len(layers), columns)]
    if drawing.levels:
        rows.append((drawing.levels, min(width // len(drawing.levels), _PANEL[1])))
    heights = [_TITLE + len(view.point) * side // _PANEL[1] + _KEY for _, side in rows]
    by_class = [layer for layer in (*layers, *drawing.levels) if layer.by_class]
    legend_columns = 2 * columns
    legend_rows = math.ceil(len(_listed(by_class)[0]) / legend_columns) + 1 if by_class else 0
    height = _HEADER + sum(heights) + legend_rows * _LEGEND_ROW

    with plain_style():
        figure = Figure(figsize=(width / _DPI, height / _DPI), dpi=_DPI)

        def box(left: float, top: float, across: float, down: float) -> Axes:
            axes = figure.add_axes((left / width, 1 - (top + down) / height, across / width, down / height))
            axes.set_axis_off()
            return axes

        header = box(0, 0, width, _HEADER)
        header.text(0.5, 0.55, short(drawing.title, 40 * columns), ha="center", size=13 + columns, weight="bold")
        header.text(0.5, 0.22, drawing.caption + ", cut away" * drawing.cutaway, ha="center", size=12, color="0.35")
        top = _HEADER
        for (row, side), tall in zip(rows, heights, strict=True):
            for column, layer in enumerate(row):
                left = (width - len(row) * side) / 2 + column * side
                _draw_panel(box(left, top + _TITLE, side, tall - _TITLE - _KEY), layer, view)
                _draw_key(box(left, top + tall - _KEY, side, _KEY), layer)
            top += tall
        if by_class:
            _draw_legend(box(0, top, width, height - top), by_class, legend_columns)
        return png_bytes(figure)


def _columns(drawing: Drawing) -> int:
    """Up to three panels make one row, and more make two. Levels are drawn at least half size."""
    count = len(drawing.layers)
    return max(count if count <= 3 else math.ceil(count / 2), math.ceil(len(drawing.levels) / 2))


def _draw_panel(axes: Axes, layer: Layer, view: View) -> None:
    image = view.paint(layer.colours())
    if layer.arrows is not None:
        image = 0.4 + 0.6 * image  # paler, so that black stands out on every class
        row, column = np.mgrid[: view.point.shape[0] : _ARROW_STEP, : view.point.shape[1] : _ARROW_STEP]
        seen = view.point[row, column] >= 0
        right, down, _ = project(layer.arrows[view.point[row, column][seen]])
        axes.quiver(column[seen], row[seen], right, down, scale=1.1 / _ARROW_STEP, **_ARROW_STYLE)
    axes.imshow((image * 255).round().astype(np.uint8), aspect="auto")
    axes.set_title(layer.title, size=15)


def _draw_key(axes: Axes, layer: Layer) -> None:
    """The layer's own scale or categories, and its note. Classes share one legend."""
    categories = bool(layer.names) and not layer.by_class
    axes.text(0.5, 0.25 if layer.ends or categories else 0.65, layer.note, ha="center", color="0.35")
    if layer.ends:
        axes.imshow(given(layer.palette)[None, :-1], extent=(0.3, 0.7, 0.65, 0.85), aspect="auto")
        axes.text(0.285, 0.74, layer.ends[0], ha="right", va="center", size=11)
        axes.text(0.715, 0.74, layer.ends[1], ha="left", va="center", size=11)
        axes.set(xlim=(0, 1), ylim=(0, 1))
    elif categories:
        used = np.flatnonzero(layer.counts()).tolist()
        patches, names = [Patch(color=given(layer.palette)[i]) for i in used], [layer.names[i] for i in used]
        add_legend(axes, patches, names, loc="center", bbox_to_anchor=(0.5, 0.75), ncols=3, fontsize=11)


def _listed(layers: Sequence[Layer]) -> tuple[list[int], int]:
    """The classes that the legend lists, and how many occur."""
    counts = np.sum([layer.counts() for layer in layers], axis=0)
    present = np.count_nonzero(counts)
    return sorted(np.argsort(-counts, kind="stable")[: min(present, _LEGEND_ENTRIES)].tolist()), int(present)


def _draw_legend(axes: Axes, layers: Sequence[Layer], columns: int) -> None:
    listed, present = _listed(layers)
    patches = [Patch(color=given(layers[0].palette)[index]) for index in listed]
    title = None if present == len(listed) else f"The {len(listed)} commonest of {present} classes"
    names = [short(layers[0].names[index], 20) for index in listed]
    add_legend(axes, patches, names, title=title, loc="center", ncols=columns, fontsize=13)
