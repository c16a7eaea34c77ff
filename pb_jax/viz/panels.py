"""One picture of a cloud beside its labels and the network's three outputs."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from pb_jax.errors import InputError
from pb_jax.io.atomic import atomic_path
from pb_jax.viz.palette import IGNORED, class_colours
from pb_jax.viz.view import look

MAX_POINTS = 400_000
_PANEL = (560, 700)  # rows and columns of pixels
_LEGEND_ENTRIES = 30
_NAME_LENGTH = 24
_BOUNDARY_COLOURS = "viridis"


def save_panels(
    path: Path,
    xyz: np.ndarray,  # [N, 3] metres, z up
    *,
    colour: np.ndarray | None,  # [N, 3] in 0..1; None colours by height
    truth: np.ndarray | None,  # [N] class indices, -1 for ignored; None leaves the panel out
    prediction: np.ndarray,  # [N] class indices
    boundary: np.ndarray,  # [N] probability
    direction: np.ndarray,  # [N, 3] unit vectors
    class_names: Sequence[str],
    title: str,
    cutaway: bool = False,
) -> None:
    """Writes a PNG with the panels input, truth, prediction, boundary and direction, seen obliquely.

    `cutaway` removes a room's ceiling and near walls. A cloud of more than `MAX_POINTS` points is drawn from
    a fixed random sample of that many, and the picture says so.
    """
    total = len(xyz)
    labels = {"truth": truth, "prediction": prediction}
    vectors = {"xyz": xyz, "colour": colour, "direction": direction}
    _check(path, total, len(class_names), labels, {"boundary": boundary}, vectors)
    drawn = np.random.default_rng(0).choice(total, min(total, MAX_POINTS), replace=False)
    palette = np.vstack([class_colours(len(class_names)), IGNORED])  # so that -1 takes the last row

    panels = {"Input": colour[drawn]} if colour is not None else {"Input (height)": _heights(xyz[drawn, 2])}
    classes = {name: values[drawn].astype(int) for name, values in labels.items() if values is not None}
    panels |= {name.capitalize(): palette[values] for name, values in classes.items()}
    panels["Boundary"] = colormaps[_BOUNDARY_COLOURS](boundary[drawn].astype(float))[:, :3]
    panels["Direction (x, y, z as red, green, blue)"] = (direction[drawn] + 1) / 2

    figure = Figure(figsize=(15, 9), dpi=130)
    figure.suptitle(title, fontsize=17, fontweight="bold", y=0.98, parse_math=False, usetex=False)
    grid = figure.add_gridspec(2, 3, left=0.01, right=0.99, bottom=0.01, top=0.9, wspace=0.02, hspace=0.1)
    # Input and labels above; boundary, direction and the key below.
    cells = [grid[0, column] for column in range(len(panels) - 2)] + [grid[1, 0], grid[1, 1]]
    view = look(xyz[drawn].astype(np.float64), _PANEL, cutaway)
    for cell, (name, colours) in zip(cells, panels.items(), strict=True):
        axes = figure.add_subplot(cell)
        axes.imshow((view.paint(colours.clip(0, 1)) * 255).astype(np.uint8))
        axes.set_title(name, fontsize=14)
        axes.set_axis_off()

    key = figure.add_subplot(grid[1, 2] if truth is not None else grid[:, 2].subgridspec(4, 1)[1:3])
    _draw_key(key, [*class_names, "ignored"], palette, np.concatenate(list(classes.values())))
    count = f"{total:,} points" if total == len(drawn) else f"{len(drawn):,} of {total:,} points"
    key.text(0.5, 0.02, count + ", cut away" * cutaway, ha="center", color="0.4", transform=key.transAxes)
    with atomic_path(path) as scratch:
        figure.savefig(scratch, format="png", dpi="figure", pil_kwargs={"compress_level": 3})


def _check(
    path: Path,
    total: int,
    class_count: int,
    labels: dict[str, np.ndarray | None],
    scalars: dict[str, np.ndarray],
    vectors: dict[str, np.ndarray | None],
) -> None:
    if not total:
        raise InputError(f"{path}: there are no points to draw")
    for name, values in {**vectors, **labels, **scalars}.items():
        if values is None:
            continue
        shape = (total, 3) if name in vectors else (total,)
        if values.shape != shape:
            raise InputError(f"{path}: {name} has shape {values.shape}, expected {shape}")
        if not np.isfinite(values).all():
            raise InputError(f"{path}: {name} has values that are not finite")
        if name in labels and not np.isin(values, np.arange(-1, class_count)).all():
            raise InputError(f"{path}: {name} must hold whole numbers from -1 to {class_count - 1}")


def _heights(z: np.ndarray) -> np.ndarray:
    """Colours [N, 3] for heights [N]. Quantiles set the range, so that stray points do not flatten it."""
    low, high = np.quantile(z, (0.01, 0.99))
    return colormaps["cividis"]((z - low) / max(high - low, 1e-9))[:, :3]


def _draw_key(axes: Axes, names: Sequence[str], palette: np.ndarray, labels: np.ndarray) -> None:
    """The class legend and the colour bar. The last name and colour are those of label -1."""
    counts = np.bincount(labels % len(names), minlength=len(names))
    entries = list(range(len(names) - 1 + bool(counts[-1])))
    listed = sorted(sorted(entries, key=lambda index: -counts[index])[:_LEGEND_ENTRIES])
    legend = axes.legend(
        [Patch(color=palette[index]) for index in listed],
        # Named below: Matplotlib before 3.10 drops an entry whose label starts with an underscore.
        ["class"] * len(listed),
        title=None if listed == entries else f"The {len(listed)} commonest of {len(entries)} classes",
        loc="center",
        bbox_to_anchor=(0.5, 0.65),
        ncols=1 + (len(listed) > 5),
        fontsize=13 if len(listed) <= 16 and max(map(len, names)) <= 16 else 9,
        frameon=False,
    )
    for text, index in zip(legend.get_texts(), listed, strict=True):
        name = names[index] if len(names[index]) <= _NAME_LENGTH else names[index][: _NAME_LENGTH - 1] + "…"
        text.set(text=name, parse_math=False, usetex=False)
    scale = ScalarMappable(Normalize(0, 1), _BOUNDARY_COLOURS)
    bar = axes.figure.colorbar(scale, cax=axes.inset_axes((0.15, 0.2, 0.7, 0.04)), orientation="horizontal")
    bar.set_label("Boundary probability", fontsize=12)
    axes.set_axis_off()
