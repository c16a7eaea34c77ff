"""The PointNet++ backbone, with single-scale grouping."""

from collections.abc import Sequence
from dataclasses import dataclass

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from pb_jax import ops
from pb_jax.data.batch import Level
from pb_jax.models.backbone import Backbone, Decoder
from pb_jax.models.layers import Linear, MaskedBatchNorm, Unary, at_precision, recomputed


class SetAbstraction(nn.Module):
    """A shared MLP on [offset, features] of each point in a ball, then the maximum."""

    widths: Sequence[int]
    precision: str

    @nn.compact
    def __call__(self, x: Array, finer: Level, level: Level, train: bool) -> Array:
        offsets, valid = ops.per_pack(ops.neighbor_offsets, level.points, finer.points, level.down)
        # The first layer is linear, so features pass through it once each instead of once per ball.
        fan_in = x.shape[-1] + 3
        y = ops.per_pack(ops.gather, Linear(self.widths[0], True, fan_in, name="features")(x), level.down)
        y += Linear(self.widths[0], fan_in=fan_in, name="offsets")(offsets)
        y = at_precision(MaskedBatchNorm(name="norm")(y, valid, train), self.precision)
        for i, width in enumerate(self.widths[1:]):
            y = Unary(width, use_bias=True, name=f"mlp{i}")(nn.relu(y), valid, train)
        return nn.relu(y.max(axis=2))  # missing neighbours are zero, which the ReLU makes harmless


class Encoder(nn.Module):
    width: int
    precision: str
    remat: bool

    @nn.compact
    def __call__(self, x: Array, levels: Sequence[Level], train: bool) -> list[Array]:
        skips = [jnp.zeros_like(x[..., :0])]  # level 0 has no skip connection
        for number in range(1, len(levels)):
            narrow = self.width * 2**number // 8
            abstraction = recomputed(SetAbstraction, self.remat, 4)(
                (narrow, narrow, 2 * narrow), self.precision, name=f"abstraction{number}"
            )
            x = abstraction(x, levels[number - 1], levels[number], train)
            skips.append(x)
        return skips


def _drop_half(x: Array, key: Array) -> Array:
    """Dropout at 0.5, from one random bit per value where `nn.Dropout` draws 32."""
    channels = x.shape[-1]
    words = jax.random.bits(key, (*x.shape[:-1], -(-channels // 32), 1), jnp.uint32)
    bits = words >> jnp.arange(32, dtype=jnp.uint32)[None, None, None] & 1
    return jnp.where(bits.reshape(*x.shape[:-1], -1)[..., :channels], 2 * x, 0)


class Head(nn.Module):
    outputs: int

    @nn.compact
    def __call__(self, x: Array, mask: Array, train: bool) -> Array:
        x = nn.relu(Unary(x.shape[-1], use_bias=True, name="hidden")(x, mask, train))
        if train:
            x = _drop_half(x, self.make_rng("dropout"))
        return Linear(self.outputs, use_bias=True, name="output")(x)


@dataclass(frozen=True)
class PointNet2(Backbone):
    width: int = 128
    levels: int = 5
    precision: str = "float32"
    remat: bool = False

    def encoder(self, name: str) -> nn.Module:
        return Encoder(self.width, self.precision, self.remat, name=name)

    def decoder(self, name: str) -> nn.Module:
        one, two = self.width, 2 * self.width
        widths = ((one, one, one), (two, one), *[(two, two)] * self.levels)
        return recomputed(Decoder, self.remat, 4)(widths, nn.relu, use_bias=True, name=name)

    def head(self, outputs: int, name: str) -> nn.Module:
        return Head(outputs, name=name)
