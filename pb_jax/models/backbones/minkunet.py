"""The MinkUNet backbone: a residual U-Net of sparse convolutions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from pydantic import NonNegativeInt

from pb_jax import ops
from pb_jax.config.settings import PerLevel
from pb_jax.data.batch import Level
from pb_jax.data.recipes import Recipe, VoxelRecipe
from pb_jax.models.backbone import Backbone, Interpolation, Width, blocks_on
from pb_jax.models.layers import Linear, MaskedBatchNorm, Precision, at_precision, gaussian, recomputed, uniform
from pb_jax.shapes import Array, LevelFeatures, PackFeatures, PackMask, PackOutputs, PackSources

_LEAST_WIDTH = 16


def _inner_cube(table: Array) -> Array:
    """The columns of a 3 × 3 × 3 kernel, of those for a larger one."""
    side = round(table.shape[-1] ** (1 / 3))
    inner = slice(side // 2 - 1, side // 2 + 2)
    return table if side == 3 else table[..., np.arange(side**3).reshape(side, side, side)[inner, inner, inner].ravel()]


class Convolution(nn.Module):
    """A sparse convolution and batch norm. The table's columns are the kernel's offsets."""

    features: int
    strided: bool = False

    @nn.compact
    def __call__(self, x: PackSources, table: Array, mask: Array, train: bool) -> PackOutputs:
        volume = table.shape[-1]
        init = gaussian(math.sqrt(2 / (volume * self.features)))
        weights = self.param("kernel", init, (volume, x.shape[-1], self.features))
        convolve = partial(ops.strided_conv if self.strided else ops.submanifold_conv, weights=weights)
        return MaskedBatchNorm(name="norm")(ops.per_pack(convolve, x, table), mask, train)


class UpConvolution(nn.Module):
    """The transposed convolution of size 2, with any interpolation in place of the copy from the parent."""

    features: int

    @nn.compact
    def __call__(self, coarse: PackSources, interpolation: Interpolation, level: Level, train: bool) -> PackOutputs:
        weights = self.param("kernel", uniform(8 * self.features), (coarse.shape[-1], 8 * self.features))
        # Row 8m + o is coarse voxel m as octant o sees it; "no neighbour" stays past the end.
        children = (coarse @ weights[None].astype(coarse.dtype)).reshape(len(coarse), -1, self.features)
        table = 8 * interpolation.table + level.octant[..., None]
        return MaskedBatchNorm(name="norm")(interpolation._replace(table=table)(children), level.mask, train)


class Block(nn.Module):
    """Two sparse convolutions with a shortcut."""

    features: int

    @nn.compact
    def __call__(self, x: PackFeatures, level: Level, train: bool) -> PackOutputs:
        table = _inner_cube(level.neighbors)
        y = nn.relu(Convolution(self.features, name="first")(x, table, level.mask, train))
        y = Convolution(self.features, name="second")(y, table, level.mask, train)
        if x.shape[-1] != self.features:
            x = Linear(self.features, initializer=gaussian(math.sqrt(2 / x.shape[-1])), name="shortcut")(x)
            x = MaskedBatchNorm(name="shortcut_norm")(x, level.mask, train)
        return nn.relu(x + y)


class Encoder(nn.Module):
    """Gives features for each level, finest first."""

    net: "MinkUNet"

    @nn.compact
    def __call__(self, x: PackFeatures, levels: Sequence[Level], train: bool) -> LevelFeatures:
        net = self.net
        x = Convolution(net.scaled(32), name="stem")(x, levels[0].neighbors, levels[0].mask, train)
        skips = [x := at_precision(nn.relu(x), net.precision)]
        for number, level in enumerate(levels[1:], 1):
            x = nn.relu(Convolution(x.shape[-1], strided=True, name=f"down{number}")(x, level.down, level.mask, train))
            for block in range(blocks_on(net.blocks, levels)[number - 1]):
                width = net.scaled(16 * 2**number)
                x = recomputed(Block, net.remat, 3)(width, name=f"block{number}_{block}")(x, level, train)
            skips.append(x)
        return skips


class Decoder(nn.Module):
    """Upsamples, joins the skip and refines, from the coarsest level to the finest."""

    net: "MinkUNet"

    @nn.compact
    def __call__(
        self, skips: LevelFeatures, interpolations: Sequence[Interpolation], levels: Sequence[Level], train: bool
    ) -> LevelFeatures:
        net, features = self.net, [skips[-1]]
        for number in reversed(range(len(interpolations))):
            level, width = levels[number], net.scaled(net.decoder_widths[min(number, len(net.decoder_widths) - 1)])
            x = nn.relu(UpConvolution(width, name=f"up{number}")(features[0], interpolations[number], level, train))
            x = jnp.concatenate([x, skips[number]], -1)
            for block in range(net.decoder_blocks):
                x = recomputed(Block, net.remat, 3)(width, name=f"block{number}_{block}")(x, level, train)
            features.insert(0, x)
        return features


class Head(nn.Module):
    """One dense layer."""

    outputs: int

    @nn.compact
    def __call__(self, x: PackFeatures, mask: PackMask, train: bool) -> PackOutputs:
        return Linear(self.outputs, use_bias=True, name="output")(x)


@dataclass(frozen=True)
class MinkUNet(Backbone):
    """A residual U-Net on voxels.

    18A has a width of 128, and two blocks on each level of the encoder and the decoder. 34C has the blocks (2, 3, 4, 6)
    and the decoder widths (96, 96, 128, 256).
    """

    width: Width = 32
    blocks: PerLevel = (1,)  # on each level above 0
    decoder_blocks: NonNegativeInt = 1  # the number of blocks on each level of the decoder
    decoder_widths: PerLevel = (96, 96, 128, 128)  # the widths of the decoder at width 128, finest first
    stem: Literal[3, 5] = 3  # the side of the first kernel
    precision: Precision = "float32"
    remat: bool = False  # recompute blocks in the backward pass instead of storing them

    def recipe(self, grid: float, levels: int, up_width: int) -> Recipe:
        return VoxelRecipe(grid, levels, up_width, self.stem)

    def scaled(self, published: int) -> int:
        """Scale a layer's published width to this network's."""
        return max(published * self.width // 128, _LEAST_WIDTH)

    def encoder(self, name: str) -> nn.Module:
        return Encoder(self, name=name)

    def decoder(self, name: str) -> nn.Module:
        return Decoder(self, name=name)

    def head(self, outputs: int, name: str) -> nn.Module:
        return Head(outputs, name=name)

    def interpolation(self, levels: Sequence[Level], number: int) -> Interpolation:
        return Interpolation.copying(levels[number].parent)


BACKBONES = {"minkunet": MinkUNet}
