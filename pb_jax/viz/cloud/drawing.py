"""What a picture of a cloud shows, whether it becomes a page or a PNG."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pb_jax.errors import InputError
from pb_jax.viz.cloud.layers import Layer


@dataclass(frozen=True)
class Drawing:
    """The points to draw, the layers to colour them by, and the text around them."""

    title: str
    xyz: np.ndarray  # [N, 3] float64 metres, z up
    total: int  # the points that these N were drawn from
    layers: Sequence[Layer]
    levels: Sequence[Layer] = ()  # Retro-FPN's predictions, from coarse to fine
    cutaway: bool = False
    warnings: Sequence[str] = ()
    left_out: Sequence[Layer] = ()  # not drawn, but a page still tells a picked point's classes from them

    @property
    def caption(self) -> str:
        """A line that says how many of the cloud's points are drawn."""
        if self.total == len(self.xyz):
            return f"All {self.total:,} points"
        return f"{len(self.xyz):,} of {self.total:,} points, drawn at random"

    def with_layers(self, wanted: Sequence[str]) -> "Drawing":
        """Return a copy that draws only the `wanted` layers, in that order. "levels" stands for all levels."""
        by_name = {layer.title.lower(): layer for layer in self.layers}
        present, names = [*by_name, *["levels"] * bool(self.levels)], [name.strip().lower() for name in wanted]
        if missing := [name for name in names if name not in present]:
            raise InputError(f"{self.title}: has no layer {missing[0]!r}; its layers are {', '.join(present)}")
        layers = [by_name[name] for name in names if name in by_name]
        left_out = [layer for name, layer in by_name.items() if name not in names]
        return replace(self, layers=layers, levels=self.levels if "levels" in names else (), left_out=left_out)
