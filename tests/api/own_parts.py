"""What a researcher brings, written with public names only."""

from dataclasses import dataclass

import flax.linen as nn
import jax.numpy as jnp

import pb_jax
from pb_jax.models import Backbone, Neighbors


class Encoder(nn.Module):
    channels: int

    @nn.compact
    def __call__(self, features, levels, train):
        pyramid = []
        for number, level in enumerate(levels):
            around = Neighbors.of(level, levels[max(number - 1, 0)], level.down if number else level.neighbors)
            pairs = jnp.concatenate([around.gather(features), around.offsets], -1)
            features = nn.tanh(nn.Dense(self.channels)(pairs)).mean(2)
            pyramid.append(features)
        return pyramid


@dataclass(frozen=True)
class Mine(Backbone):
    channels: int = 4

    def encoder(self, name):
        return Encoder(self.channels, name=name)


def small_features(outputs, batch):
    return 0.01 * jnp.square(outputs.features).mean()


BRIGHT = pb_jax.Feature(1, lambda crop: crop.field("Intensity") / 500, fields=("Intensity",))
