"""What the boundary streams and Retro-FPN need of a backbone, and defaults that fit any encoder."""

import abc
from collections.abc import Callable, Sequence
from typing import Annotated, Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from pydantic import Field

from pb_jax import ops
from pb_jax.config import per_level
from pb_jax.data.batch import Level
from pb_jax.data.recipes import NearestRecipe, Recipe
from pb_jax.errors import InputError
from pb_jax.models.grouping import Neighbors
from pb_jax.models.layers import Linear, MaskedBatchNorm, Unary, leaky_relu
from pb_jax.shapes import Array, LevelFeatures, PackFeatures, PackMask, PackOutputs, PackSources

Width = Annotated[int, Field(ge=4, multiple_of=4)]  # 128 is the published size of each of the papers' backbones


def blocks_on(blocks: tuple[int, ...], levels: Sequence[Level]) -> tuple[int, ...]:
    """Return the number of blocks on each level above 0, from the setting `model.blocks`."""
    if len(blocks) not in (1, len(levels) - 1):
        raise InputError(f"model.blocks needs one value, or one for each of the {len(levels) - 1} levels above 0")
    return per_level(blocks, len(levels) - 1)


class Interpolation(NamedTuple):
    """Carries features [B, M, C] from the next coarser level to the N points of this one."""

    table: Array  # [B, N, K]
    weights: Array | None  # [B, N, K]; without any, the one neighbour is copied

    @classmethod
    def copying(cls, table: Array) -> "Interpolation":
        """Give each point the features of the first entry of its row in `table`."""
        return cls(table[..., :1], None)

    @classmethod
    def weighted(cls, levels: Sequence[Level], number: int, k: int, weigh: Callable[..., Array]) -> "Interpolation":
        """Average the `k` nearest coarse points of level `number`, with the weights `weigh(offsets, valid)`."""
        around = Neighbors.of(levels[number], levels[number + 1], levels[number].up[..., :k])
        return cls(around.table, weigh(around.offsets, around.valid))

    def __call__(self, coarse: PackSources) -> PackFeatures:
        if self.weights is None:
            return ops.per_pack(ops.gather, coarse, self.table[..., 0])
        return ops.per_pack(ops.weighted_sum, coarse, self.table, self.weights)


class Decoder(nn.Module):
    """On each level, coarse to fine, an MLP over [interpolated features, skip]."""

    widths: Sequence[Sequence[int]] | None = None  # each level's MLP, finest first; default: the skip's width
    activation: Callable[[Array], Array] = leaky_relu
    use_bias: bool = False

    @nn.compact
    def __call__(
        self, skips: LevelFeatures, interpolations: Sequence[Interpolation], levels: Sequence[Level], train: bool
    ) -> LevelFeatures:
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
    """Two dense layers, from a decoder's features to a stream's outputs."""

    outputs: int

    @nn.compact
    def __call__(self, x: PackFeatures, mask: PackMask, train: bool) -> PackOutputs:
        x = leaky_relu(Linear(x.shape[-1], use_bias=True, name="hidden")(x))
        return Linear(self.outputs, use_bias=True, name="output")(x)


def _drop_half(x: Array, key: Array) -> Array:
    """Dropout at 0.5, from one random bit per value where `nn.Dropout` draws 32."""
    channels = x.shape[-1]
    words = jax.random.bits(key, (*x.shape[:-1], -(-channels // 32), 1), jnp.uint32)
    bits = words >> jnp.arange(32, dtype=jnp.uint32)[None, None, None] & 1
    return jnp.where(bits.reshape(*x.shape[:-1], -1)[..., :channels], 2 * x, 0)


class NormHead(nn.Module):
    """A `Head` with batch norm, and with dropout if asked."""

    outputs: int
    dropout: bool = False

    @nn.compact
    def __call__(self, x: PackFeatures, mask: PackMask, train: bool) -> PackOutputs:
        x = nn.relu(Unary(x.shape[-1], use_bias=True, name="hidden")(x, mask, train))
        if train and self.dropout:
            x = _drop_half(x, self.make_rng("dropout"))
        return Linear(self.outputs, use_bias=True, name="output")(x)


class Backbone(abc.ABC):
    """An encoder and what goes with it. Subclass it to put the boundary streams or Retro-FPN on your own network.

    Only `encoder` is required. If the subclass is a frozen dataclass, each field that holds numbers or text is a
    setting, so that `width` can be changed as `model.width` and is stored with the run. The fields `grid` and `levels`
    are filled from `data.grid` and `model.levels`.

    Example:
        @dataclass(frozen=True)
        class Mine(Backbone):
            width: int = 32

            def encoder(self, name):
                return MyEncoder(self.width, name=name)

        pb_jax.train("tiles", "runs/mine", backbone=Mine())
    """

    activation: ClassVar[Any] = staticmethod(nn.relu)  # before each of Retro-FPN's heads

    @abc.abstractmethod
    def encoder(self, name: str) -> nn.Module:
        """Return a module that maps (features, levels, train) to features [B, N, C] for each level, finest first."""

    def decoder(self, name: str) -> nn.Module:
        """Return a module that maps (the encoder's features, interpolations, levels, train) to such a list."""
        return Decoder(name=name)

    def head(self, outputs: int, name: str) -> nn.Module:
        """Return a module that maps (features, mask, train) on the finest level to values [B, N, outputs]."""
        return Head(outputs, name=name)

    def interpolation(self, levels: Sequence[Level], number: int) -> Interpolation:
        """Return how features go from level `number` + 1 to level `number` without guidance."""
        return Interpolation.weighted(levels, number, 3, ops.inverse_square_weights)

    def recipe(self, grid: float, levels: int, up_width: int) -> Recipe:
        """Return how the host builds the levels and the neighbour tables that the modules read."""
        return NearestRecipe(grid, levels, up_width)
