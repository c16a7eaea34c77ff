"""The ways to colour a cloud, each with its key. The page and the PNG draw the same layers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from matplotlib import colormaps

from pb_jax.errors import InputError
from pb_jax.scenes.classes import ClassTable
from pb_jax.scenes.scene import full_colour
from pb_jax.viz.palette import IGNORED, class_colours

_STEPS = 255  # of a colour scale; one more entry stands for NaN
_RIGHT_WRONG_IGNORED = np.array([(0.72, 0.8, 0.86), (0.8, 0.15, 0.0), (0.42, 0.42, 0.42)])


@dataclass(frozen=True)
class Layer:
    title: str
    values: np.ndarray  # [N] rows of `palette`, or without one [N, 3] uint8 sRGB
    palette: np.ndarray | None = None  # [K, 3] sRGB in 0..1
    names: Sequence[str] = ()  # [K], if the rows of the palette are categories
    by_class: bool = False  # whether those are the classes, which share one legend
    ends: tuple[str, str] | None = None  # of the scale, if the palette is one; its last row is for NaN
    note: str = ""
    arrows: np.ndarray | None = None  # [N, 3] unit vectors, or zero

    def colours(self) -> np.ndarray:
        """[N, 3] in 0..1."""
        return self.values / 255 if self.palette is None else self.palette[self.values]

    def counts(self) -> np.ndarray:
        """Points [K] in each category."""
        return np.bincount(self.values, minlength=len(self.names))


@dataclass(frozen=True)
class Drawing:
    """All that a picture of a cloud shows."""

    title: str
    xyz: np.ndarray  # [N, 3] float64 metres, z up
    total: int  # the points that these N were drawn from
    layers: Sequence[Layer]
    levels: Sequence[Layer] = ()  # Retro-FPN's predictions, from coarse to fine
    cutaway: bool = False

    @property
    def caption(self) -> str:
        if self.total == len(self.xyz):
            return f"All {self.total:,} points"
        return f"{len(self.xyz):,} of {self.total:,} points, drawn at random"

    def only(self, wanted: Sequence[str]) -> "Drawing":
        """With the `wanted` layers, in that order. "levels" stands for all of those."""
        by_name = {layer.title.lower(): layer for layer in self.layers}
        present, names = [*by_name, *["levels"] * bool(self.levels)], [name.strip().lower() for name in wanted]
        if missing := [name for name in names if name not in present]:
            raise InputError(f"{self.title}: has no layer {missing[0]!r}; its layers are {', '.join(present)}")
        layers = [by_name[name] for name in names if name in by_name]
        return replace(self, layers=layers, levels=self.levels if "levels" in names else ())


def colour_layer(rgb: np.ndarray) -> Layer:
    """From colours [N, 3] as stored: 0..1, 8 bits or 16 bits."""
    rgb = np.nan_to_num(rgb.astype(np.float32), posinf=0).clip(0)
    return Layer("Colour", np.rint((rgb / full_colour(rgb.max())).clip(0, 1) * 255).astype(np.uint8))


def _scale_layer(title: str, shares: np.ndarray, colormap: str, ends: tuple[str, str], note: str = "") -> Layer:
    steps = np.where(np.isfinite(shares), np.rint(shares.clip(0, 1) * (_STEPS - 1)), _STEPS).astype(np.uint8)
    palette = np.vstack([colormaps[colormap](np.linspace(0, 1, _STEPS))[:, :3], IGNORED])
    return Layer(title, steps, palette, ends=ends, note=note)


def height_layer(z: np.ndarray) -> Layer:
    """Quantiles of the heights [N] set the range, so that stray points do not flatten it."""
    low, high = np.quantile(z, (0.01, 0.99))
    return _scale_layer("Height", (z - low) / max(high - low, 1e-9), "cividis", (f"{low:.1f} m", f"{high:.1f} m"))


def confidence_layer(probability: np.ndarray) -> Layer:
    return _scale_layer("Confidence", probability, "viridis", ("0", "1"), "Probability of the predicted class")


def boundary_layer(probability: np.ndarray) -> Layer:
    return _scale_layer("Boundary", probability, "plasma", ("0", "1"), "Probability of lying on a boundary")


def class_layers(codes: Mapping[str, np.ndarray], classes: ClassTable) -> dict[str, Layer]:
    """A layer for each title and its codes [N]. The last category holds the codes of no class."""
    palette, names = np.vstack([class_colours(classes.written_codes.tolist()), IGNORED]), [*classes.names, "ignored"]
    return {
        title: Layer(title, classes.indices(each) % len(names), palette, names, by_class=True)
        for title, each in codes.items()
    }


def finest_level(prediction: Layer) -> Layer:
    return replace(prediction, title="Level 0", note="The prediction")


def error_layer(truth: Layer, prediction: Layer) -> Layer:
    scored = truth.values < len(truth.names) - 1
    wrong = truth.values != prediction.values
    note = f"{wrong[scored].mean():.1%} of the labelled points shown are wrong" if scored.any() else ""
    return Layer("Errors", np.where(scored, wrong, 2), _RIGHT_WRONG_IGNORED, ("right", "wrong", "no truth"), note=note)


def direction_layer(vectors: np.ndarray, under: Layer) -> Layer:
    """Arrows [N, 3] over the colours of another layer."""
    arrows = np.nan_to_num(vectors.astype(np.float32)).clip(-1, 1)
    return replace(under, title="Direction", note="Arrows point from the nearest boundary inwards", arrows=arrows)
