"""A cloud's layers side by side in one PNG."""

import math
import textwrap
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from pb_jax.system.wording import short
from pb_jax.viz.cloud.drawing import Drawing
from pb_jax.viz.cloud.layers import Layer
from pb_jax.viz.cloud.oblique import Raster, project, rasterize
from pb_jax.viz.figures import add_legend, plain_style, png_bytes

# Lengths are in pixels.
_PANEL = (560, 700)  # rows and columns
_HEADER, _TITLE, _KEY, _LEGEND_ROW, _WARNING_LINE = 100, 50, 80, 34, 24
_ARROW_STEP = 26
_ARROW_STYLE: dict[str, Any] = {"angles": "xy", "scale_units": "xy", "width": 0.0025, "headwidth": 6}
_DPI = 125
_LEGEND_ENTRIES = 30


def panels_png(drawing: Drawing) -> bytes:
    """Return a PNG with an oblique view for each layer, then the levels from coarse to fine, and the class legend."""
    raster = rasterize(drawing.xyz, _PANEL, drawing.cutaway)
    layers, columns = drawing.layers, _columns(drawing)
    width = columns * _PANEL[1]
    rows = [(layers[start : start + columns], _PANEL[1]) for start in range(0, len(layers), columns)]
    if drawing.levels:
        rows.append((drawing.levels, min(width // len(drawing.levels), _PANEL[1])))
    heights = [_TITLE + len(raster.point) * side // _PANEL[1] + _KEY for _, side in rows]
    by_class = [layer for layer in (*layers, *drawing.levels) if layer.by_class]
    counts = np.sum([layer.counts(raster.drawn) for layer in by_class], axis=0)
    legend_rows = math.ceil(min(int(np.count_nonzero(counts)), _LEGEND_ENTRIES) / (2 * columns)) + bool(by_class)
    warnings = [
        line for text in drawing.warnings for line in textwrap.wrap(f"Warning: {short(text, 600)}", 70 * columns)
    ]
    top = _HEADER + len(warnings) * _WARNING_LINE
    height = top + sum(heights) + legend_rows * _LEGEND_ROW

    with plain_style():
        figure = Figure(figsize=(width / _DPI, height / _DPI))

        def box(left: float, top: float, across: float, down: float) -> Axes:
            axes = figure.add_axes((left / width, 1 - (top + down) / height, across / width, down / height))
            axes.set_axis_off()
            return axes

        header = box(0, 0, width, _HEADER)
        header.text(0.5, 0.55, short(drawing.title, 40 * columns), ha="center", size=13 + columns, weight="bold")
        header.text(0.5, 0.22, drawing.caption + ", cut away" * drawing.cutaway, ha="center", size=12, color="0.35")
        header.text(0.5, 0.05, "\n".join(warnings), ha="center", va="top", color="#9a4a00")
        for (row, side), tall in zip(rows, heights, strict=True):
            for column, layer in enumerate(row):
                left = (width - len(row) * side) / 2 + column * side
                _draw_panel(box(left, top + _TITLE, side, tall - _TITLE - _KEY), layer, raster)
                _draw_key(box(left, top + tall - _KEY, side, _KEY), layer, raster)
            top += tall
        if by_class:
            _draw_legend(box(0, top, width, height - top), by_class[0], counts, 2 * columns)
        return png_bytes(figure, _DPI)


def _columns(drawing: Drawing) -> int:
    """Up to three panels make one row, and more make two. Levels are drawn at least half size."""
    count = len(drawing.layers)
    return max(count if count <= 3 else math.ceil(count / 2), math.ceil(len(drawing.levels) / 2))


def _draw_panel(axes: Axes, layer: Layer, raster: Raster) -> None:
    image = raster.paint(layer.colours())
    if layer.arrows is not None:
        image = 0.4 + 0.6 * image  # paler, so that black stands out on every class
        _draw_arrows(axes, layer.arrows, raster)
    axes.imshow((image * 255).round().astype(np.uint8), aspect="auto")
    axes.set_title(layer.title, size=15)


def _draw_arrows(axes: Axes, arrows: np.ndarray, raster: Raster) -> None:
    """Draw, in each square of a grid, the arrow that starts nearest to its middle."""
    pixels = np.argwhere((raster.point >= 0) & (np.abs(arrows).max(axis=1) > 0)[raster.point])  # [P, 2]
    pixels = pixels[np.argsort(np.abs(pixels % _ARROW_STEP - _ARROW_STEP / 2).sum(axis=1))]
    row, column = pixels[np.unique((pixels // _ARROW_STEP) @ (_PANEL[1], 1), return_index=True)[1]].T
    right, down, _ = project(arrows[raster.point[row, column]])
    axes.quiver(column, row, right, down, scale=1.2 / _ARROW_STEP, **_ARROW_STYLE)


def _draw_key(axes: Axes, layer: Layer, raster: Raster) -> None:
    """Draw the layer's own scale or categories, and its note. Classes share one legend."""
    note = layer.note.replace(". ", ".\n")
    if layer.ends:
        axes.imshow(layer.palette[None, :-1], extent=(0.3, 0.7, 0.65, 0.85), aspect="auto")
        axes.text(0.285, 0.74, layer.ends[0], ha="right", va="center", size=11)
        axes.text(0.715, 0.74, layer.ends[1], ha="left", va="center", size=11)
        axes.set(xlim=(0, 1), ylim=(0, 1))
    elif layer.title == "Errors":
        right, wrong, _ = counts = layer.counts(raster.drawn)
        note = f"{wrong / (right + wrong):.1%} of the labelled points shown are wrong" if right + wrong else ""
        _add_categories(axes, layer, np.flatnonzero(counts), bbox_to_anchor=(0.5, 0.75), ncols=3, fontsize=11)
    axes.text(0.5, 0.5, note, ha="center", va="top", color="0.35")


def _draw_legend(axes: Axes, layer: Layer, counts: np.ndarray, columns: int) -> None:
    """List the classes that occur, by their `counts` [K], or the commonest of very many."""
    present = np.count_nonzero(counts)
    listed = np.sort(np.argsort(-counts, kind="stable")[: min(present, _LEGEND_ENTRIES)])
    title = None if present == len(listed) else f"The {len(listed)} commonest of {present} classes"
    _add_categories(axes, layer, listed, title=title, ncols=columns, fontsize=13)


def _add_categories(axes: Axes, layer: Layer, rows: np.ndarray, **options: Any) -> None:
    patches, names = [Patch(color=layer.palette[row]) for row in rows], [short(layer.names[row], 20) for row in rows]
    add_legend(axes, patches, names, loc="center", **options)
