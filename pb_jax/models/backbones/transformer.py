"""The Point Transformer backbones: version 1 on farthest points, version 2 (m2) on grid cells."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from pydantic import NonNegativeInt

from pb_jax import ops
from pb_jax.config.settings import PerLevel, Share
from pb_jax.data.batch import Level
from pb_jax.data.recipes import FarthestRecipe, PartitionRecipe, Recipe
from pb_jax.models.backbone import Backbone, Interpolation, NormHead, Width, blocks_on
from pb_jax.models.backbones.attention import GROUP_CHANNELS, AttentionBlock
from pb_jax.models.grouping import Neighbors, SetAbstraction
from pb_jax.models.layers import Linear, Precision, Unary, at_precision, recomputed
from pb_jax.shapes import Array, LevelFeatures, PackFeatures

_FINEST_NEIGHBORS = 8  # in the encoder
_LEAST_WIDTH = 2 * GROUP_CHANNELS


def _blocks(
    net: "PointTransformer", x: Array, around: Neighbors, drops: Sequence[float], level: int, train: bool
) -> Array:
    for number, drop in enumerate(drops):
        block = recomputed(AttentionBlock, net.remat, 3)
        x = block(net.version, drop, net.block_relu, name=f"block{level}_{number}")(x, around, train)
    return x


class Encoder(nn.Module):
    """Gives features for each level, finest first."""

    net: "PointTransformer"

    @nn.compact
    def __call__(self, x: PackFeatures, levels: Sequence[Level], train: bool) -> LevelFeatures:
        net, skips, blocks = self.net, [], blocks_on(self.net.blocks, levels)
        drops = iter(np.linspace(0, net.drop_path, sum(blocks)).tolist())
        for number, level in enumerate(levels):
            width, name, finer = net.level_width(number), f"down{number}", levels[number - 1]
            if number == 0:
                x = at_precision(nn.relu(Unary(width, name="stem")(x, level.mask, train)), net.precision)
            elif net.version == 1:
                x = SetAbstraction((width,), net.precision, use_bias=False, name=name)(x, finer, level, train)
            else:
                x = nn.relu(Unary(width, name=name)(x, finer.mask, train))
                x = ops.per_pack(lambda *own, n=level.mask.shape[1]: ops.cell_max(*own, n), x, finer.parent[..., 0])
            table = level.neighbors if number else level.neighbors[..., :_FINEST_NEIGHBORS]
            own_drops = [next(drops) for _ in range(blocks[number - 1])] if number else [0.0]
            x = _blocks(net, x, Neighbors.of(level, level, table), own_drops, number, train)
            skips.append(x)
        return skips


class Decoder(nn.Module):
    """Upsamples, adds the skip and attends, from the coarsest level to the finest."""

    net: "PointTransformer"

    @nn.compact
    def __call__(
        self, skips: LevelFeatures, interpolations: Sequence[Interpolation], levels: Sequence[Level], train: bool
    ) -> LevelFeatures:
        net, top = self.net, len(levels) - 1
        drops = np.linspace(0, net.drop_path, top * net.decoder_blocks).reshape(top, net.decoder_blocks).tolist()

        def unary(x: Array, width: int, number: int, name: str) -> Array:
            return nn.relu(Unary(width, use_bias=True, name=name)(x, levels[number].mask, train))

        def attended(x: Array, number: int) -> Array:
            around = Neighbors.of(levels[number], levels[number], levels[number].neighbors)
            return _blocks(net, x, around, drops[min(number, top - 1)], number, train)

        x = skips[top]
        if net.version == 1:
            whole = ops.per_pack(ops.crop_means, x, levels[top].crop, levels[top].mask)
            whole = nn.relu(Linear(x.shape[-1], use_bias=True, name="whole")(whole))
            x = attended(unary(jnp.concatenate([x, whole], -1), x.shape[-1], top, "top"), top)
        features = [x]
        for number in reversed(range(top)):
            width = skips[number].shape[-1]
            coarse = interpolations[number](unary(features[0], width, number + 1, f"up{number}"))
            features.insert(0, attended(coarse + unary(skips[number], width, number, f"skip{number}"), number))
        return features


@dataclass(frozen=True)
class PointTransformer(Backbone):
    """Vector attention on farthest points. The published size has a width of 128 and the blocks (2, 3, 5, 2)."""

    width: Width = 32
    blocks: PerLevel = (1,)  # on each level above 0
    decoder_blocks: NonNegativeInt = 1
    drop_path: Share = 0.0  # the highest rate of stochastic depth
    block_relu: bool = True  # the ReLU that ends a block
    precision: Precision = "float32"
    remat: bool = False  # recompute blocks in the backward pass instead of storing them

    version: ClassVar[int] = 1

    def recipe(self, grid: float, levels: int, up_width: int) -> Recipe:
        return FarthestRecipe(grid, levels, up_width, balls=False)

    def level_width(self, level: int) -> int:
        """Return the channels of a level: at width 128, from 32 to 512 in version 1, and from 48 in version 2."""
        share = 2**level / 4 if self.version == 1 else min(2**level * 3 / 8, 4)
        return max(GROUP_CHANNELS * round(share * self.width / GROUP_CHANNELS), _LEAST_WIDTH)

    def encoder(self, name: str) -> nn.Module:
        return Encoder(self, name=name)

    def decoder(self, name: str) -> nn.Module:
        return Decoder(self, name=name)

    def head(self, outputs: int, name: str) -> nn.Module:
        return NormHead(outputs, name=name)

    def interpolation(self, levels: Sequence[Level], number: int) -> Interpolation:
        return Interpolation.weighted(levels, number, 3, ops.inverse_distance_weights)


@dataclass(frozen=True)
class PointTransformerV2(PointTransformer):
    """Grouped vector attention on grid cells. The published size has a width of 128 and the blocks (2, 2, 6, 2)."""

    version = 2

    def recipe(self, grid: float, levels: int, up_width: int) -> Recipe:
        return PartitionRecipe(grid, levels, up_width)

    def interpolation(self, levels: Sequence[Level], number: int) -> Interpolation:
        return Interpolation.copying(levels[number].parent)


BACKBONES = {"point_transformer": PointTransformer, "ptv2": PointTransformerV2}
