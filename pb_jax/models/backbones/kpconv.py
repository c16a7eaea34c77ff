"""The KPConv backbone, rigid or deformable."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool

from pb_jax import ops
from pb_jax.config.settings import PerLevel
from pb_jax.data.batch import Level
from pb_jax.data.recipes import CONVOLUTION_RADIUS, DEFORMABLE_LEVELS, RadiusRecipe, Recipe
from pb_jax.models.backbone import Backbone, Decoder, Interpolation, Width, blocks_on
from pb_jax.models.grouping import Neighbors
from pb_jax.models.layers import (
    OFFSETS,
    PENALTIES,
    MaskedBatchNorm,
    Precision,
    Unary,
    at_precision,
    leaky_relu,
    recomputed,
    uniform,
)
from pb_jax.shapes import Array, LevelFeatures, PackFeatures, PackOutputs, PackSources

# In cells of the level's grid.
_KERNEL_RADIUS = 0.66 * CONVOLUTION_RADIUS
_INFLUENCE_EXTENT = 1.2
_UPSAMPLING_CUTOFF = 1.25

_UPSAMPLING_NEIGHBORS = 4  # a fifth coarse point almost never lies within the cut-off


class Neighborhood(NamedTuple):
    """What all convolutions between the same two levels share."""

    near: Neighbors
    kernel: Array  # [P, 3] metres
    extent: float  # metres
    influences: Array  # [B, N, P, K] of the rigid kernel


def _convolved(module: nn.Module, x: Array, table: Array, influences: Array, features: int) -> Array:
    weights = module.param("kernel", uniform(x.shape[-1] * features), (influences.shape[2], x.shape[-1], features))
    return ops.per_pack(partial(ops.kernel_point_conv, weights=weights), x, table, influences)


class Deformation(nn.Module):
    """Each point's own kernel [B, N, P, 3], moved by a rigid convolution."""

    @nn.compact
    def __call__(self, x: Array, around: Neighborhood) -> Array:
        moves = _convolved(self, x, around.near.table, around.influences, around.kernel.size)
        moves += self.param("bias", lambda _: np.zeros(around.kernel.size, np.float32))[None, None]
        return around.kernel[None, None] + around.extent * moves.reshape(*moves.shape[:2], -1, 3)


class Convolution(nn.Module):
    """A kernel-point convolution, batch norm and the activation."""

    features: int
    deformable: bool = False

    @nn.compact
    def __call__(self, x: PackSources, around: Neighborhood, train: bool) -> PackOutputs:
        influences, near = around.influences, around.near
        if self.deformable:
            geometry = near.offsets, near.valid, Deformation(name=OFFSETS)(x, around), around.extent
            influences = ops.kernel_influences(*geometry)
            if not self.is_initializing():
                self.sow(PENALTIES, "fit_and_repulsion", ops.deformation_penalty(*geometry))
        y = _convolved(self, x, near.table, influences, self.features)
        return leaky_relu(MaskedBatchNorm(name="norm")(y, near.mask, train))


class Block(nn.Module):
    """A residual bottleneck. A strided one answers at the points of the next coarser level."""

    features: int
    deformable: bool = False
    strided: bool = False

    @nn.compact
    def __call__(
        self, x: PackSources, mask: Bool[Array, "packs sources"], around: Neighborhood, train: bool
    ) -> PackOutputs:
        y, narrow = x, self.features // 4
        if x.shape[-1] != narrow:
            y = leaky_relu(Unary(narrow, name="reduce")(x, mask, train))
        y = Convolution(narrow, self.deformable, name="conv")(y, around, train)
        y = Unary(self.features, name="expand")(y, around.near.mask, train)
        if self.strided:
            x = ops.per_pack(ops.max_pool, x, around.near.table)
        if x.shape[-1] != self.features:
            x = Unary(self.features, name="shortcut")(x, around.near.mask, train)
        return leaky_relu(y + x)


class Encoder(nn.Module):
    """Gives features for each level, finest first."""

    net: "KPConv"

    @nn.compact
    def __call__(self, x: PackFeatures, levels: Sequence[Level], train: bool) -> LevelFeatures:
        net = self.net

        def kernel_of(level: int) -> Array:
            points = ops.kernel_points(_KERNEL_RADIUS * net.grid * 2**level)
            return self.variable("constants", f"kernel_points{level}", jnp.asarray, points).value

        kernels = [kernel_of(level) for level in range(len(levels))]

        def neighborhood(queries: Level, table: Array, source: int) -> Neighborhood:
            near, extent = Neighbors.of(queries, levels[source], table), _INFLUENCE_EXTENT * net.grid * 2**source
            influences = ops.kernel_influences(near.offsets, near.valid, kernels[source], extent)
            return Neighborhood(near, kernels[source], extent, influences)

        def block(features: int, source: int, name: str, strided: bool = False) -> nn.Module:
            deformable = net.deformable and source >= max(len(levels) - DEFORMABLE_LEVELS, 1)
            return recomputed(Block, net.remat, 4)(features, deformable, strided, name=name)

        skips = []
        for number, level in enumerate(levels):
            around = neighborhood(level, level.neighbors, number)
            if number == 0:
                stem = Convolution(net.width // 2, name="stem")(x, around, train)
                if net.point_stem:  # a kernel blends each point with its neighbours, even at its centre
                    own = leaky_relu(Unary(net.width // 2, name="point_stem")(x, level.mask, train))
                    stem = jnp.concatenate([stem, own], -1)
                x = at_precision(stem, net.precision)
            else:
                finer = neighborhood(level, level.down, number - 1)
                x = block(x.shape[-1], number - 1, f"down{number}", True)(x, levels[number - 1].mask, finer, train)
            for i in range(blocks_on(net.blocks, levels)[number - 1] if number else 1):
                x = block(net.width * 2**number, number, f"block{number}_{i}")(x, level.mask, around, train)
            skips.append(x)
        return skips


@dataclass(frozen=True)
class KPConv(Backbone):
    """Residual blocks of rigid kernel-point convolutions. The published size has a width of 128 and two blocks."""

    grid: float  # metres, at level 0
    width: Width = 32
    blocks: PerLevel = (1,)  # plain blocks on each level above 0
    point_stem: bool = True  # the first layer also sees each point's own features, unblended
    precision: Precision = "float32"
    remat: bool = False  # recompute blocks in the backward pass instead of storing them

    deformable: ClassVar[bool] = False
    activation = staticmethod(leaky_relu)

    def recipe(self, grid: float, levels: int, up_width: int) -> Recipe:
        return RadiusRecipe(grid, levels, up_width, self.deformable)

    def encoder(self, name: str) -> nn.Module:
        return Encoder(self, name=name)

    def decoder(self, name: str) -> nn.Module:
        return recomputed(Decoder, self.remat, 4)(name=name)

    def interpolation(self, levels: Sequence[Level], number: int) -> Interpolation:
        weigh = partial(ops.standard_weights, cutoff=_UPSAMPLING_CUTOFF * self.grid * 2**number)
        return Interpolation.weighted(levels, number, _UPSAMPLING_NEIGHBORS, weigh)


@dataclass(frozen=True)
class DeformableKPConv(KPConv):
    """KPConv whose kernel points move on the two coarsest levels."""

    deformable = True


BACKBONES = {"kpconv": KPConv, "kpconv_deform": DeformableKPConv}
