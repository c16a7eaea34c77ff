"""The residual attention block of both Point Transformers."""

import flax.linen as nn
import jax

from pb_jax import ops
from pb_jax.models.grouping import Neighbors, PositionEncoding
from pb_jax.models.layers import Linear, MaskedBatchNorm, Unary
from pb_jax.shapes import PackFeatures

GROUP_CHANNELS = 8


class VectorAttention(nn.Module):
    """Attention with a weight for each group of channels: interleaved ones in version 1, contiguous in version 2."""

    version: int

    @nn.compact
    def __call__(self, x: PackFeatures, around: Neighbors, train: bool) -> PackFeatures:
        width, first = x.shape[-1], self.version == 1
        to_groups = Linear(width // GROUP_CHANNELS, use_bias=True, name="relation")
        value = Linear(width, use_bias=True, name="value")(x)
        position = PositionEncoding(3 if first else width, width, name="position")(around, x.dtype, train)
        if first:
            query, key = (Linear(width, use_bias=True, name=name)(x) for name in ("query", "key"))
            relation = around.gather(key) - around.repeat(query) + position
            scores = to_groups(nn.relu(MaskedBatchNorm(name="relation_norm")(relation, around.valid, train)))
        else:
            query, key = (nn.relu(Unary(width, True, name=name)(x, around.mask, train)) for name in ("query", "key"))
            # The layer is affine, so it can come before the gather, which then moves an eighth of the channels.
            scores = around.gather(to_groups(key)) - around.repeat(to_groups(query)) + to_groups(position)
        scores = nn.relu(MaskedBatchNorm(name="score_norm")(scores, around.valid, train))
        weights = ops.neighbor_softmax(Linear(scores.shape[-1], use_bias=True, name="score")(scores), around.valid)
        return ops.attend(weights, around.gather(value) + position, interleaved=first)


class AttentionBlock(nn.Module):
    """Vector attention between two dense layers, with a shortcut."""

    version: int
    drop: float = 0.0  # the chance that a point skips the branch in training
    last_relu: bool = True

    @nn.compact
    def __call__(self, x: PackFeatures, around: Neighbors, train: bool) -> PackFeatures:
        y = nn.relu(Unary(x.shape[-1], name="enter")(x, around.mask, train))
        y = VectorAttention(self.version, name="attention")(y, around, train)
        y = nn.relu(MaskedBatchNorm(name="norm")(y, around.mask, train))
        y = Unary(x.shape[-1], name="leave")(y, around.mask, train)
        if train and self.drop:
            y = y * jax.random.bernoulli(self.make_rng("dropout"), 1 - self.drop, (*y.shape[:2], 1)) / (1 - self.drop)
        return nn.relu(x + y) if self.last_relu else x + y
