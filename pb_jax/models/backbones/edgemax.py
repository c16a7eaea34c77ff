"""A light U-Net of edge-max blocks, in the manner of DeLA (Chen et al., 2023).

Each level's geometry is encoded once. After that, a block only takes the maximum of its neighbours' features, so no
matrix product is ever taken of an array with a neighbour axis.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import flax.linen as nn
import jax.numpy as jnp
import numpy as np

from pb_jax import ops
from pb_jax.config.settings import PerLevel
from pb_jax.data.batch import Level
from pb_jax.data.recipes import OctreeRecipe, Recipe
from pb_jax.models.backbone import Backbone, Interpolation, Width, blocks_on
from pb_jax.models.layers import Dense, Precision, at_precision, recomputed
from pb_jax.shapes import Array, LevelFeatures, PackFeatures, PackMask, PackOutputs


class Block(nn.Module):
    """Adds the greatest difference to any neighbour in each channel, and then a pointwise MLP."""

    expansion: int

    @nn.compact
    def __call__(self, x: PackFeatures, table: Array, train: bool) -> PackFeatures:
        width = x.shape[-1]
        h = Dense(width, use_bias=False, name="edge")(ops.rms_normalize(x))
        gain = self.param("gain", lambda _: np.full(width, 0.5, np.float32)).astype(x.dtype)
        x += (gain[None] * (ops.per_pack(ops.edge_max, h, table) - h).reshape(-1, width)).reshape(x.shape)
        return x + Dense(width, 0.1, name="out")(
            nn.relu(Dense(self.expansion * width, name="hidden")(ops.rms_normalize(x)))
        )


def _block(net: "EdgeMax", x: Array, levels: Sequence[Level], number: int, name: str, train: bool) -> Array:
    block = recomputed(Block, net.remat, 3)(2 if number else 1, name=name)  # level 0 has most of the points
    return block(x, levels[number].neighbors, train)


class Encoder(nn.Module):
    """Gives features for each level, finest first."""

    net: "EdgeMax"

    @nn.compact
    def __call__(self, x: PackFeatures, levels: Sequence[Level], train: bool) -> LevelFeatures:
        net, skips = self.net, []
        for number, level in enumerate(levels):
            width, points = net.level_width(number), level.points / (net.grid * 2**number)
            shape = ops.per_pack(ops.neighborhood_moments, points, level.neighbors)
            if number == 0:
                x = at_precision(
                    nn.relu(Dense(width, 2.0, name="stem")(jnp.concatenate([x, shape], -1))), net.precision
                )
                x = Dense(width, name="stem_out")(x)
            else:
                x = Dense(width, use_bias=False, name=f"down{number}")(ops.rms_normalize(x))
                x = ops.per_pack(ops.edge_max, x, level.down)
                x += Dense(width, name=f"shape{number}")(shape).astype(x.dtype)
            for block in range(blocks_on(net.blocks, levels)[number - 1] if number else 1):
                x = _block(net, x, levels, number, f"block{number}_{block}", train)
            skips.append(x)
        return skips


class Decoder(nn.Module):
    """Adds the coarser level's features to each skip, and runs one block."""

    net: "EdgeMax"

    @nn.compact
    def __call__(
        self, skips: LevelFeatures, interpolations: Sequence[Interpolation], levels: Sequence[Level], train: bool
    ) -> LevelFeatures:
        features = [ops.rms_normalize(skips[-1])]
        for number in reversed(range(len(interpolations))):
            coarse = Dense(skips[number].shape[-1], use_bias=False, name=f"up{number}")(features[0])
            x = _block(
                self.net, skips[number] + interpolations[number](coarse), levels, number, f"block{number}", train
            )
            features.insert(0, ops.rms_normalize(x))
        return features


class Head(nn.Module):
    """Two dense layers."""

    outputs: int

    @nn.compact
    def __call__(self, x: PackFeatures, mask: PackMask, train: bool) -> PackOutputs:
        return Dense(self.outputs, name="output")(nn.relu(Dense(x.shape[-1], name="hidden")(x)))


@dataclass(frozen=True)
class EdgeMax(Backbone):
    """The default backbone. It normalises each point by itself, so it gives the same answer in any batch."""

    grid: float  # metres, at level 0
    width: Width = 32  # the channels of level 0; the other backbones have their published size at 128
    growth: PerLevel = (2, 3, 4)  # the width of each level, in halves of `model.width`; the last repeats
    blocks: PerLevel = (2,)  # the number of blocks on each level above 0
    precision: Precision = "float32"  # the number type of the features and their matrix products
    remat: bool = False  # recompute blocks in the backward pass instead of storing them

    def level_width(self, level: int) -> int:
        """Return the channels of a level."""
        return self.width * self.growth[min(level, len(self.growth) - 1)] // 2

    def recipe(self, grid: float, levels: int, up_width: int) -> Recipe:
        return OctreeRecipe(grid, levels, up_width)

    def encoder(self, name: str) -> nn.Module:
        return Encoder(self, name=name)

    def decoder(self, name: str) -> nn.Module:
        return Decoder(self, name=name)

    def head(self, outputs: int, name: str) -> nn.Module:
        return Head(outputs, name=name)

    def interpolation(self, levels: Sequence[Level], number: int) -> Interpolation:
        return Interpolation.copying(levels[number].parent)


BACKBONES = {"edgemax": EdgeMax}
