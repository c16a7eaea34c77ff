"""Optimizers and schedules. A schedule reads the share of the run that is done, so steps or minutes fit it."""

import math

import optax

from pb_jax.config import OptimizerSettings

_WARM_UP = 0.1  # share of a one-cycle run


def build_optimizer(settings: OptimizerSettings) -> optax.GradientTransformation:
    """The direction of descent; the step multiplies it by the learning rate."""
    clip, decay = optax.clip(settings.clip), optax.add_decayed_weights(settings.weight_decay)
    if settings.name == "sgd":
        return optax.chain(clip, decay, optax.trace(settings.momentum))
    if settings.name == "adam":
        return optax.chain(clip, decay, optax.scale_by_adam(settings.momentum))
    return optax.chain(clip, optax.scale_by_adam(settings.momentum, b2=0.99), decay)


def _stair(settings: OptimizerSettings, progress: float) -> int:
    return math.floor(progress * settings.stages + 1e-9)


def learning_rate(settings: OptimizerSettings, progress: float) -> float:
    if settings.schedule == "staircase":
        return settings.learning_rate * settings.decay ** _stair(settings, progress)
    rise = 0.04 + 0.96 * progress / _WARM_UP
    fall = (1 + math.cos(math.pi * max(progress - _WARM_UP, 0) / (1 - _WARM_UP))) / 2
    return settings.learning_rate * min(rise, fall)


def norm_rate(settings: OptimizerSettings, progress: float, step: int) -> float:
    """Batch norm's rate. The first steps take a plain mean, so that no trace of the starting values is left."""
    return max(settings.norm_rate * settings.norm_decay ** _stair(settings, progress), 1 / (step + 1))
