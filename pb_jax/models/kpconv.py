"""The rigid KPConv backbone."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from pb_jax import ops
from pb_jax.data.batch import Level
from pb_jax.data.pyramid import CONVOLUTION_RADIUS
from pb_jax.models.backbone import Backbone, Decoder
from pb_jax.models.layers import MaskedBatchNorm, Unary, at_precision, leaky_relu, recomputed, uniform

# In cells of the level's grid.
_KERNEL_RADIUS = 0.66 * CONVOLUTION_RADIUS
_INFLUENCE_EXTENT = 1.2
_UPSAMPLING_CUTOFF = 1.25

_UPSAMPLING_NEIGHBORS = 4  # a fifth coarse point almost never lies within the cut-off


class Neighborhood(NamedTuple):
    """What all convolutions between the same two levels share."""

    table: Array  # [B, N, K]
    influences: Array  # [B, N, P, K]
    mask: Array  # [B, N]


class Convolution(nn.Module):
    features: int

    @nn.compact
    def __call__(self, x: Array, around: Neighborhood, train: bool) -> Array:
        shape = (around.influences.shape[2], x.shape[-1], self.features)
        weights = self.param("kernel", uniform(x.shape[-1] * self.features), shape)
        y = ops.per_pack(partial(ops.kernel_point_conv, weights=weights), x, around.table, around.influences)
        return leaky_relu(MaskedBatchNorm(name="norm")(y, around.mask, train))


class Block(nn.Module):
    """A residual bottleneck. A strided one answers at the points of the next coarser level."""

    features: int
    strided: bool = False

    @nn.compact
    def __call__(self, x: Array, mask: Array, around: Neighborhood, train: bool) -> Array:
        y, narrow = x, self.features // 4
        if x.shape[-1] != narrow:
            y = leaky_relu(Unary(narrow, name="reduce")(x, mask, train))
        y = Convolution(narrow, name="conv")(y, around, train)
        y = Unary(self.features, name="expand")(y, around.mask, train)
        if self.strided:
            x = ops.per_pack(ops.max_pool, x, around.table)
        if x.shape[-1] != self.features:
            x = Unary(self.features, name="shortcut")(x, around.mask, train)
        return leaky_relu(y + x)


class Encoder(nn.Module):
    grid: float
    width: int
    blocks: int
    precision: str
    remat: bool

    @nn.compact
    def __call__(self, x: Array, levels: Sequence[Level], train: bool) -> list[Array]:
        def kernel_of(level: int) -> Array:
            points = ops.kernel_points(_KERNEL_RADIUS * self.grid * 2**level)
            return self.variable("constants", f"kernel_points{level}", jnp.asarray, points).value

        kernels = [kernel_of(level) for level in range(len(levels))]

        def neighborhood(queries: Level, table: Array, source: int) -> Neighborhood:
            offsets, valid = ops.per_pack(ops.neighbor_offsets, queries.points, levels[source].points, table)
            influences = ops.kernel_influences(
                offsets, valid, kernels[source], _INFLUENCE_EXTENT * self.grid * 2**source
            )
            return Neighborhood(table, influences, queries.mask)

        skips, block_of = [], recomputed(Block, self.remat, 4)
        for number, level in enumerate(levels):
            around = neighborhood(level, level.neighbors, number)
            if number == 0:
                x = at_precision(Convolution(self.width // 2, name="stem")(x, around, train), self.precision)
            else:
                finer = neighborhood(level, level.down, number - 1)
                x = block_of(x.shape[-1], strided=True, name=f"down{number}")(x, levels[number - 1].mask, finer, train)
            for block in range(self.blocks if number else 1):
                x = block_of(self.width * 2**number, name=f"block{number}_{block}")(x, level.mask, around, train)
            skips.append(x)
        return skips


@dataclass(frozen=True)
class KPConv(Backbone):
    grid: float  # metres, at level 0
    width: int = 128
    blocks: int = 2  # plain blocks on each level above 0
    precision: str = "float32"
    remat: bool = False

    def encoder(self, name: str) -> nn.Module:
        return Encoder(self.grid, self.width, self.blocks, self.precision, self.remat, name=name)

    def decoder(self, name: str) -> nn.Module:
        return recomputed(Decoder, self.remat, 4)(name=name)

    def standard_weights(self, offsets: Array, valid: Array, level: int) -> Array:
        offsets, valid = offsets[:, :, :_UPSAMPLING_NEIGHBORS], valid[:, :, :_UPSAMPLING_NEIGHBORS]
        return ops.standard_weights(offsets, valid, _UPSAMPLING_CUTOFF * self.grid * 2**level)
