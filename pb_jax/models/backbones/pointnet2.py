"""The PointNet++ backbone, with single-scale grouping."""

from collections.abc import Sequence
from dataclasses import dataclass

import flax.linen as nn
import jax.numpy as jnp

from pb_jax.data.batch import Level
from pb_jax.data.recipes import FarthestRecipe, Recipe
from pb_jax.models.backbone import Backbone, Decoder, NormHead, Width
from pb_jax.models.grouping import SetAbstraction
from pb_jax.models.layers import Precision, recomputed
from pb_jax.shapes import LevelFeatures, PackFeatures


class Encoder(nn.Module):
    """Gives features for each level, finest first."""

    width: int
    precision: str
    remat: bool

    @nn.compact
    def __call__(self, x: PackFeatures, levels: Sequence[Level], train: bool) -> LevelFeatures:
        skips = [jnp.zeros_like(x[..., :0])]  # level 0 has no skip connection
        for number in range(1, len(levels)):
            narrow = self.width * 2**number // 8
            abstraction = recomputed(SetAbstraction, self.remat, 4)(
                (narrow, narrow, 2 * narrow), self.precision, name=f"abstraction{number}"
            )
            x = abstraction(x, levels[number - 1], levels[number], train)
            skips.append(x)
        return skips


@dataclass(frozen=True)
class PointNet2(Backbone):
    """Set abstraction on farthest points. The published size has a width of 128."""

    width: Width = 32
    levels: int = 5
    precision: Precision = "float32"
    remat: bool = False  # recompute blocks in the backward pass instead of storing them

    def recipe(self, grid: float, levels: int, up_width: int) -> Recipe:
        return FarthestRecipe(grid, levels, up_width, balls=True)

    def encoder(self, name: str) -> nn.Module:
        return Encoder(self.width, self.precision, self.remat, name=name)

    def decoder(self, name: str) -> nn.Module:
        one, two = self.width, 2 * self.width
        widths = ((one, one, one), (two, one), *[(two, two)] * self.levels)
        return recomputed(Decoder, self.remat, 4)(widths, nn.relu, use_bias=True, name=name)

    def head(self, outputs: int, name: str) -> nn.Module:
        return NormHead(outputs, dropout=True, name=name)


BACKBONES = {"pointnet2": PointNet2}
