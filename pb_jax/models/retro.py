"""Retro-FPN: refines semantic features from the coarsest level to the finest, over any backbone's pyramid."""

import math
from collections.abc import Callable, Sequence

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Float

from pb_jax import ops
from pb_jax.data.batch import Level
from pb_jax.models.grouping import Neighbors, PositionEncoding
from pb_jax.models.layers import Linear, MaskedBatchNorm, Unary
from pb_jax.shapes import Array, LevelFeatures, PackFeatures, PackOutputs


class RetroTransformer(nn.Module):
    """One level: local cross-attention to the level above, then the semantic gate."""

    width: int
    heads: int

    @nn.compact
    def __call__(
        self, x: PackFeatures, above: Float[Array, "packs sources outputs"] | None, around: Neighbors, train: bool
    ) -> PackOutputs:
        """From backbone features `x` [B, N, D] to semantic ones [B, N, C]. The top level has nothing `above`."""
        width, heads, mask = self.width, self.heads, around.mask
        asking = Linear(width, name="bottleneck1")(nn.relu(Unary(width, name="bottleneck0")(x, mask, train)))
        own = Linear(width, use_bias=True, name="own")(x)
        sources = asking if above is None else above
        query = Linear(width, use_bias=True, name="query")(asking)
        key, value = (Linear(width, use_bias=True, name=name)(sources) for name in ("key", "value"))
        a, b = jnp.split(PositionEncoding(3, 2 * heads, name="position")(around, x.dtype, train), 2, axis=-1)

        # Σ_c (q + a)(k + b) over a head's channels, expanded so that no shifted [N, K, C] array is made.
        depth = width // heads
        scores = ops.group_sums(around.repeat(query) * around.gather(key), heads) + depth * a * b
        scores += b * around.repeat(ops.group_sums(query, heads)) + a * around.gather(ops.group_sums(key, heads))
        context = ops.attend(ops.neighbor_softmax(scores / math.sqrt(depth), around.valid), around.gather(value))

        context = nn.relu(MaskedBatchNorm(name="context_norm")(context, mask, train))
        context = Unary(width, name="context")(context, mask, train)
        gate = nn.sigmoid(Linear(width, name="gate")(MaskedBatchNorm(name="gate_norm")(context + own, mask, train)))
        return gate * own + (1 - gate) * context


class RetroFPN(nn.Module):
    """Retro-FPN: maps features for each level to class logits [B, N, classes] for each, finest first.

    Levels are refined up to the first one that has a `peers` table; those below it need `sources`.

    Example:
        model = PushTheBoundary(Mine(), classes=4, r=0.5, retro=RetroFPN(classes=4))
    """

    classes: int
    width: int = 32
    heads: int = 4
    head_norm: bool = False
    activation: Callable[[Array], Array] = nn.relu

    @nn.compact
    def __call__(self, features: LevelFeatures, levels: Sequence[Level], train: bool = False) -> LevelFeatures:
        top = next(number for number, level in enumerate(levels) if level.peers is not None)
        refined, logits = None, list[Array]()
        for number in reversed(range(top + 1)):
            level = levels[number]._replace(mask=levels[number].refined)
            source, table = (level, level.peers) if number == top else (levels[number + 1], level.sources)
            transformer = RetroTransformer(self.width, self.heads, name=f"level{number}")
            x = refined = transformer(features[number], refined, Neighbors.of(level, source, table), train)
            if self.head_norm:
                x = MaskedBatchNorm(name=f"head_norm{number}")(x, level.mask, train)
            logits.insert(0, Linear(self.classes, use_bias=True, name=f"head{number}")(self.activation(x)))
        return logits
