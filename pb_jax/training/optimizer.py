"""Optimizers and schedules. A schedule reads the share of the run that is done, so steps or minutes fit it."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import optax

from pb_jax.config.settings import OptimizerSettings

_LEAST_SIDE = 16  # of a matrix that Muon updates
_LAST_RATE = 1e-4  # of a one-cycle run, as a share of the highest


def build_optimizer(settings: OptimizerSettings, momentum: Any = None) -> optax.GradientTransformation:
    """Return the map from gradients to a direction of descent, which the step scales by the learning rate."""
    momentum = settings.momentum if momentum is None else momentum
    clip, decay = optax.clip(settings.clip), optax.add_decayed_weights(settings.weight_decay)
    if settings.name == "muon":
        return optax.chain(optax.clip_by_global_norm(1.0), _stacked_muon(settings), optax.scale(-1.0))
    if settings.name == "sgd":
        return optax.chain(clip, decay, optax.trace(momentum, settings.nesterov))
    adam = optax.scale_by_adam(momentum, settings.beta2, nesterov=settings.nesterov)
    return optax.chain(clip, decay, adam) if settings.name == "adam" else optax.chain(clip, adam, decay)


def _stacked_muon(settings: OptimizerSettings) -> optax.GradientTransformation:
    """Muon, which orthogonalises the updates of matrices and leaves other arrays to Adam.

    Arrays of one shape go through it as one stack, which takes a fifth of the time to compile.
    """

    def stacked(tree: Any) -> dict[str, Any]:
        leaves = jax.tree.leaves(tree)
        return {
            str(shape): jnp.stack([one for one in leaves if one.shape == shape])
            for shape in {one.shape for one in leaves}
        }

    def axes(stacks: dict[str, Any]) -> dict[str, Any]:
        return {name: _matrix_axes(getattr(stack, "shape", ())) for name, stack in stacks.items()}

    options = {"weight_decay": settings.weight_decay, "adam_b2": settings.beta2, "consistent_rms": 0.2}
    muon = optax.contrib.muon(1.0, muon_weight_dimension_numbers=axes, **options)

    def update(gradients: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        stacks, state = muon.update(stacked(gradients), state, stacked(params))
        rows = {name: iter(stack) for name, stack in stacks.items()}
        return jax.tree.map(lambda one: next(rows[str(one.shape)]), gradients), state

    return optax.GradientTransformation(lambda params: muon.init(stacked(params)), update)


def _matrix_axes(shape: tuple[int, ...]) -> optax.contrib.MuonDimensionNumbers | None:
    """The axes of the matrices in a stack of this shape, or `None` if its arrays are left to Adam."""
    if len(shape) != 3 or min(shape[1:]) < _LEAST_SIDE:
        return None
    return optax.contrib.MuonDimensionNumbers(reduction_axis=1, output_axis=2)


def _stair(settings: OptimizerSettings, progress: float) -> int:
    return math.floor(progress * settings.stages + 1e-9) + sum(progress >= start for start in settings.milestones)


def _half_cosine(progress: float) -> float:
    """From 1 to 0."""
    return (1 + math.cos(math.pi * progress)) / 2


def _cycle(settings: OptimizerSettings, progress: float) -> float:
    """From 0 to 1 over the warm-up, and back over the rest."""
    if progress < settings.warm_up:
        return 1 - _half_cosine(progress / settings.warm_up)
    return _half_cosine((progress - settings.warm_up) / (1 - settings.warm_up))


def learning_rate(settings: OptimizerSettings, progress: float) -> float:
    """Return the learning rate when the share `progress` of the run is done."""
    match settings.schedule:
        case "staircase":
            share = settings.decay ** _stair(settings, progress)
        case "cosine":
            share = settings.decay ** _stair(settings, progress) * _half_cosine((progress * settings.stages + 1e-9) % 1)
        case "poly":
            share = (1 - progress) ** 0.9
        case "one_cycle":
            least = settings.first_rate if progress < settings.warm_up else _LAST_RATE
            share = least + (1 - least) * _cycle(settings, progress)
    return settings.learning_rate * share


def momentum(settings: OptimizerSettings, progress: float) -> float:
    """Return the momentum when the share `progress` of the run is done."""
    return settings.momentum - settings.momentum_dip * _cycle(settings, progress)


def norm_rate(settings: OptimizerSettings, progress: float, step: int) -> float:
    """Return a batch's weight in the running statistics. The first steps take a plain mean, to forget the start."""
    return max(settings.norm_rate * settings.norm_decay ** _stair(settings, progress), 1 / (step + 1))
