"""A layer is one way to colour a cloud, with its key. The page and the PNG draw the same layers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from matplotlib import colormaps

from pb_jax.config.classes import ClassTable
from pb_jax.scenes.scene import full_colour
from pb_jax.viz.palette import IGNORED, class_colours

_RIGHT_WRONG_IGNORED = np.array([(0.72, 0.8, 0.86), (0.8, 0.15, 0.0), (0.42, 0.42, 0.42)])


@dataclass(frozen=True)
class Layer:
    """A colour for each of N points, and what the colours mean."""

    title: str
    values: np.ndarray  # [N] rows of `palette`, or [N, 3] uint8 sRGB if that is empty
    palette: np.ndarray  # [K, 3] sRGB in 0..1
    names: Sequence[str] = ()  # [K], if the rows of the palette are categories
    by_class: bool = False  # whether those are the classes, which share one legend
    ends: tuple[str, str] | None = None  # of the scale, if the palette is one; its last row is for NaN
    note: str = ""
    arrows: np.ndarray | None = None  # [N, 3] unit vectors, or zero where no arrow is drawn

    def colours(self) -> np.ndarray:
        """Return each point's sRGB colour [N, 3] in 0..1."""
        return self.palette[self.values] if len(self.palette) else self.values / 255

    def counts(self, points: np.ndarray) -> np.ndarray:
        """Return how many [K] of the points with the indices `points` lie in each category."""
        return np.bincount(self.values[points], minlength=len(self.names))


def colour_layer(rgb: np.ndarray) -> Layer:
    """Return the cloud's own colours, from `rgb` [N, 3] as stored: 0..1, 8 bits or 16 bits."""
    rgb = np.nan_to_num(rgb.astype(np.float32), posinf=0).clip(0)
    return Layer("Colour", np.rint((rgb / full_colour(rgb.max())).clip(0, 1) * 255).astype(np.uint8), np.zeros((0, 3)))


def _scale_layer(title: str, shares: np.ndarray, colormap: str, steps: int, ends: tuple[str, str], note: str) -> Layer:
    values = np.where(np.isfinite(shares), np.rint(shares.clip(0, 1) * (steps - 1)), steps).astype(np.uint8)
    palette = np.vstack([colormaps[colormap](np.linspace(0, 1, steps))[:, :3], IGNORED])
    return Layer(title, values, palette, ends=ends, note=note)


def height_layer(z: np.ndarray) -> Layer:
    """Return a colour scale of the heights [N]. Quantiles set its range, so that stray points do not flatten it."""
    low, high = np.quantile(z, (0.01, 0.99))
    shares = (z - low) / max(high - low, 1e-9)
    return _scale_layer("Height", shares, "cividis", 255, (f"{low:.1f} m", f"{high:.1f} m"), "")


def probability_layer(title: str, probability: np.ndarray, colormap: str, note: str) -> Layer:
    """Return a colour scale of probabilities [N]. Its values are whole percent, which a page tells for a point."""
    return _scale_layer(title, probability, colormap, 101, ("0", "1"), note)


def class_layers(codes: Mapping[str, np.ndarray], classes: ClassTable) -> dict[str, Layer]:
    """Return a layer for each title and its codes [N]. The last category holds the codes of no class."""
    palette, names = np.vstack([class_colours(classes.written_codes.tolist()), IGNORED]), [*classes.names, "ignored"]
    return {
        title: Layer(title, classes.indices(each) % len(names), palette, names, by_class=True)
        for title, each in codes.items()
    }


def error_layer(truth: Layer, prediction: Layer) -> Layer:
    """Return a layer that sorts the points into right, wrong, and without a true class."""
    values = np.where(truth.values < len(truth.names) - 1, truth.values != prediction.values, 2)
    return Layer("Errors", values, _RIGHT_WRONG_IGNORED, ("right", "wrong", "no truth"))


def direction_layer(vectors: np.ndarray, boundary: np.ndarray | None, under: Layer) -> Layer:
    """Return arrows [N, 3] over the colours of `under`, kept where the `boundary` probability [N] is high."""
    arrows, note = np.nan_to_num(vectors.astype(np.float32)).clip(-1, 1), "Arrows point away from the nearest boundary"
    if boundary is not None:
        # A model that is sure of no boundary still shows its likeliest tenth.
        least = min(0.5, np.floor(100 * np.quantile(np.nan_to_num(boundary), 0.9)) / 100)
        arrows[~(boundary >= least)] = 0
        note += f". They are drawn where its probability is at least {least:g}"
    return replace(under, title="Direction", note=note, arrows=arrows)
