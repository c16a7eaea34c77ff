"""Layers over pairs of a point and a neighbour, shared by PointNet++, the Point Transformers and Retro-FPN."""

from collections.abc import Sequence
from typing import NamedTuple

import flax.linen as nn
from jax.typing import DTypeLike
from jaxtyping import Float

from pb_jax import ops
from pb_jax.data.batch import Level
from pb_jax.models.layers import Linear, MaskedBatchNorm, Unary, at_precision
from pb_jax.shapes import Array, PackFeatures, PackOutputs, PackSources


class Neighbors(NamedTuple):
    """The neighbours of one level's points, on that level or another.

    Example:
        around = Neighbors.of(level, level, level.neighbors)
        pairs = jnp.concatenate([around.gather(features), around.offsets], -1)
    """

    table: Array  # [B, N, K]
    offsets: Array  # [B, N, K, 3] from each point to its neighbours
    valid: Array  # [B, N, K]
    mask: Array  # [B, N]

    @classmethod
    def of(cls, level: Level, source: Level, table: Array) -> "Neighbors":
        """Follow `table`, one of those of `level`, into the level `source` that it points to."""
        offsets, valid = ops.per_pack(ops.neighbor_offsets, level.points, source.points, table)
        return cls(table, offsets, valid & level.mask[..., None], level.mask)

    def gather(self, values: PackSources) -> Float[Array, "packs points neighbors channels"]:
        """Return each neighbour's row [B, N, K, C] of the source level's `values` [B, M, C]; zero if missing."""
        return ops.per_pack(ops.gather, values, self.table)

    def repeat(self, values: PackFeatures) -> Float[Array, "packs points neighbors channels"]:
        """Repeat this level's `values` [B, N, C] for each neighbour, giving [B, N, K, C]."""
        return ops.for_each_neighbor(values, self.table.shape[-1])


class PositionEncoding(nn.Module):
    """A two-layer MLP on each pair's offset."""

    hidden: int
    features: int

    @nn.compact
    def __call__(self, around: Neighbors, dtype: DTypeLike, train: bool) -> Array:
        x = nn.relu(Unary(self.hidden, use_bias=True, name="hidden")(around.offsets, around.valid, train))
        return Linear(self.features, use_bias=True, name="output")(x.astype(dtype))


class SetAbstraction(nn.Module):
    """A shared MLP on [offset, features] of each finer point in a group, then the maximum."""

    widths: Sequence[int]
    precision: str
    use_bias: bool = True

    @nn.compact
    def __call__(self, x: PackSources, finer: Level, level: Level, train: bool) -> PackOutputs:
        around = Neighbors.of(level, finer, level.down)
        # The first layer is linear, so features pass through it once each instead of once per group.
        fan_in = x.shape[-1] + 3
        y = around.gather(Linear(self.widths[0], self.use_bias, fan_in, name="features")(x))
        y += Linear(self.widths[0], fan_in=fan_in, name="offsets")(around.offsets)
        y = at_precision(MaskedBatchNorm(name="norm")(y, around.valid, train), self.precision)
        for i, width in enumerate(self.widths[1:]):
            y = Unary(width, self.use_bias, name=f"mlp{i}")(nn.relu(y), around.valid, train)
        return nn.relu(ops.neighbor_max(y))  # missing neighbours are zero, which the ReLU makes harmless
