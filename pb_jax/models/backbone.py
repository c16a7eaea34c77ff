"""What the boundary streams need of a backbone, and defaults that fit any encoder."""

import abc
from collections.abc import Callable, Sequence
from typing import NamedTuple

import flax.linen as nn
from jax import Array

from pb_jax import ops
from pb_jax.data.batch import Level
from pb_jax.models.layers import Linear, MaskedBatchNorm, Unary, leaky_relu


class Interpolation(NamedTuple):
    """Carries features [B, M, C] from the next coarser level to the N points of this one."""

    table: Array  # [B, N, K]
    weights: Array  # [B, N, K]

    def __call__(self, coarse: Array) -> Array:
        return ops.per_pack(ops.weighted_sum, coarse, self.table, self.weights)


class Decoder(nn.Module):
    """On each level, coarse to fine, an MLP over [interpolated features, skip]."""

    widths: Sequence[Sequence[int]] | None = None  # each level's MLP, finest first; default: the skip's width
    activation: Callable[[Array], Array] = leaky_relu
    use_bias: bool = False

    @nn.compact
    def __call__(
        self, skips: Sequence[Array], interpolations: Sequence[Interpolation], levels: Sequence[Level], train: bool
    ) -> list[Array]:
        features = [skips[-1]]
        for level in reversed(range(len(interpolations))):
            coarse, skip, mask = features[0], skips[level], levels[level].mask
            first, *others = self.widths[level] if self.widths else skip.shape[-1:]
            # Dense([up(x), skip]) = up(x·W₁) + skip·W₂, and x has a quarter of the rows of up(x).
            fan_in = coarse.shape[-1] + skip.shape[-1]
            x = interpolations[level](Linear(first, self.use_bias, fan_in, name=f"up{level}")(coarse))
            if skip.shape[-1]:
                x += Linear(first, fan_in=fan_in, name=f"skip{level}")(skip)
            x = self.activation(MaskedBatchNorm(name=f"norm{level}")(x, mask, train))
            for i, width in enumerate(others):
                x = self.activation(Unary(width, self.use_bias, name=f"mlp{level}_{i}")(x, mask, train))
            features.insert(0, x)
        return features


class Head(nn.Module):
    outputs: int

    @nn.compact
    def __call__(self, x: Array, mask: Array, train: bool) -> Array:
        x = leaky_relu(Linear(x.shape[-1], use_bias=True, name="hidden")(x))
        return Linear(self.outputs, use_bias=True, name="output")(x)


class Backbone(abc.ABC):
    """A maker of modules: one encoder, and a decoder and a head for each stream. Subclasses are hashable.

    Its host-side half, which builds the levels that these modules read, is a `pb_jax.data.pyramid.Recipe`.
    """

    @abc.abstractmethod
    def encoder(self, name: str) -> nn.Module:
        """Called as (features, levels, train), giving features [B, N, C] for each level, finest first."""

    def decoder(self, name: str) -> nn.Module:
        """Called as (skips, interpolations, levels, train), giving features for each level, finest first."""
        return Decoder(name=name)

    def head(self, outputs: int, name: str) -> nn.Module:
        """Called as (features, mask, train), giving [B, N, outputs]."""
        return Head(outputs, name=name)

    def standard_weights(self, offsets: Array, valid: Array, level: int) -> Array:
        """Unguided weights [B, N, k] on the k nearest of the K coarser points at `offsets` [B, N, K, 3]."""
        return ops.inverse_square_weights(offsets[:, :, :3], valid[:, :, :3])
