"""The Point Transformer backbones: version 1 on farthest points, version 2 (m2) on grid cells."""

from collections.abc import Sequence
from dataclasses import dataclass

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array

from pb_jax import ops
from pb_jax.data.batch import Level
from pb_jax.models.backbone import Backbone, Interpolation, NormHead
from pb_jax.models.backbones.attention import GROUP_CHANNELS, AttentionBlock
from pb_jax.models.grouping import SetAbstraction, Vicinity
from pb_jax.models.layers import Linear, Unary, at_precision, recomputed

_FINEST_NEIGHBORS = 8  # in the encoder
_LEAST_WIDTH = 2 * GROUP_CHANNELS


def _blocks(
    net: "PointTransformer", x: Array, around: Vicinity, drops: Sequence[float], level: int, train: bool
) -> Array:
    for number, drop in enumerate(drops):
        block = recomputed(AttentionBlock, net.remat, 3)
        x = block(net.version, drop, net.block_relu, name=f"block{level}_{number}")(x, around, train)
    return x


class Encoder(nn.Module):
    net: "PointTransformer"

    @nn.compact
    def __call__(self, x: Array, levels: Sequence[Level], train: bool) -> list[Array]:
        net, skips = self.net, []
        drops = iter(np.linspace(0, net.drop_path, sum(net.blocks)).tolist())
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
            own_drops = [next(drops) for _ in range(net.blocks[number - 1])] if number else [0.0]
            x = _blocks(net, x, Vicinity.of(level, level, table), own_drops, number, train)
            skips.append(x)
        return skips


class Decoder(nn.Module):
    net: "PointTransformer"

    @nn.compact
    def __call__(
        self, skips: Sequence[Array], interpolations: Sequence[Interpolation], levels: Sequence[Level], train: bool
    ) -> list[Array]:
        net, top = self.net, len(levels) - 1
        drops = np.linspace(0, net.drop_path, top * net.decoder_blocks).reshape(top, net.decoder_blocks).tolist()

        def unary(x: Array, width: int, number: int, name: str) -> Array:
            return nn.relu(Unary(width, use_bias=True, name=name)(x, levels[number].mask, train))

        def attended(x: Array, number: int) -> Array:
            around = Vicinity.of(levels[number], levels[number], levels[number].neighbors)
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
    version: int
    blocks: tuple[int, ...]  # on each level above 0
    width: int = 128
    decoder_blocks: int = 1
    drop_path: float = 0.0  # the highest rate of stochastic depth
    block_relu: bool = True
    precision: str = "float32"
    remat: bool = False

    def level_width(self, level: int) -> int:
        """At width 128: 32 to 512 in version 1, and 48, 96, 192, 384, 512 in version 2."""
        share = 2**level / 4 if self.version == 1 else min(2**level * 3 / 8, 4)
        return max(GROUP_CHANNELS * round(share * self.width / GROUP_CHANNELS), _LEAST_WIDTH)

    def encoder(self, name: str) -> nn.Module:
        return Encoder(self, name=name)

    def decoder(self, name: str) -> nn.Module:
        return Decoder(self, name=name)

    def head(self, outputs: int, name: str) -> nn.Module:
        return NormHead(outputs, name=name)

    def interpolation(self, levels: Sequence[Level], number: int) -> Interpolation:
        if self.version == 2:
            return Interpolation.copying(levels[number].parent)
        return Interpolation.weighted(levels, number, 3, ops.inverse_distance_weights)
