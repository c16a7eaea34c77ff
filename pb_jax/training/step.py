"""The training step: one pure function, compiled once per run."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pb_jax.config import Settings, given, per_level
from pb_jax.data.batch import Batch
from pb_jax.models.backbones.kpconv import OFFSETS, PENALTIES
from pb_jax.models.build import Variables, build_model, initial_variables
from pb_jax.models.layers import NORM_RATE
from pb_jax.system.devices import COMPILER_OPTIONS
from pb_jax.training.augment import drop_features, turn_crops
from pb_jax.training.losses import Losses, level_losses, total_loss
from pb_jax.training.optimizer import build_optimizer, learning_rate, momentum, norm_rate


class TrainState(NamedTuple):
    variables: Variables
    optimizer: Any


class Moment(NamedTuple):
    """Where a run stands. Arguments of the step, so that no schedule is compiled into it."""

    seed: np.int32
    step: np.int32
    learning_rate: np.float32
    momentum: np.float32
    norm_rate: np.float32

    @classmethod
    def at(cls, settings: Settings, step: int, progress: float) -> "Moment":
        own = settings.optimizer
        rates = learning_rate(own, progress), momentum(own, progress), norm_rate(own, progress, step)
        return cls(np.int32(settings.train.seed), np.int32(step), *map(np.float32, rates))


def initial_state(settings: Settings) -> TrainState:
    variables = initial_variables(settings)
    return TrainState(variables, jax.jit(build_optimizer(settings.optimizer).init)(variables["params"]))


def training_losses(variables: Variables, batch: Batch, key: Array, settings: Settings) -> tuple[Losses, Any]:
    """The losses of one pass in training mode, and the updated running statistics."""
    outputs, mutated = build_model(settings).apply(
        variables, batch, train=True, rngs={"dropout": key}, mutable=["batch_stats", PENALTIES]
    )
    targets, loss = given(batch.targets), settings.loss
    losses = total_loss(outputs, targets, batch.levels[0].mask, **loss.model_dump(exclude={"balance"}))
    zero, total = jnp.zeros_like(losses.total), losses.total
    coarse, penalty = zero, sum(jax.tree.leaves(mutated.get(PENALTIES)), zero)
    if settings.model.retro:
        weights = per_level(settings.retro.weights, settings.model.levels)
        _, *above = level_losses([outputs.semantic, *outputs.coarse], targets.labels, batch.levels, loss.class_weights)
        coarse = sum((weight * own for weight, own in zip(weights[1:], above, strict=False)), zero)
        total += (weights[0] - 1) * losses.semantic
    return losses._replace(total=total + coarse + penalty, coarse=coarse, deformation=penalty), mutated["batch_stats"]


def loss_and_gradients(variables: Variables, batch: Batch, key: Array, settings: Settings) -> tuple[Losses, Any, Any]:
    """The losses, their gradient by the parameters, and the updated running statistics."""

    def objective(params: Any) -> tuple[Array, tuple[Losses, Any]]:
        losses, statistics = training_losses(variables | {"params": params}, batch, key, settings)
        return losses.total, (losses, statistics)

    gradients, (losses, statistics) = jax.grad(objective, has_aux=True)(variables["params"])
    return losses, gradients, statistics


def accumulated(variables: Variables, batch: Batch, key: Array, settings: Settings) -> tuple[Losses, Any, Any]:
    """`loss_and_gradients` over `batch.accumulate` parts in turn, each weighted by its real points."""
    parts = settings.batch.accumulate
    if parts == 1:
        return loss_and_gradients(variables, batch, key, settings)
    # Consecutive packs go to different parts, so that each part is spread over all devices.
    stacked = jax.tree.map(lambda array: array.reshape(-1, parts, *array.shape[1:]).swapaxes(0, 1), batch)
    points = jnp.maximum(batch.levels[0].mask.sum(), 1)

    def add(total: Any, item: tuple[Batch, Array]) -> tuple[Any, None]:
        share = item[0].levels[0].mask.sum() / points
        result = loss_and_gradients(variables, *item, settings)
        return jax.tree.map(lambda before, own: before + share * own, total, result), None

    shapes = Losses(*[jnp.float32(0)] * len(Losses._fields)), variables["params"], variables["batch_stats"]
    return jax.lax.scan(add, jax.tree.map(jnp.zeros_like, shapes), (stacked, jax.random.split(key, parts)))[0]


@functools.partial(
    jax.jit, static_argnames=("settings", "turn"), donate_argnames="state", compiler_options=COMPILER_OPTIONS
)
def train_step(
    state: TrainState, batch: Batch, moment: Moment, settings: Settings, turn: bool = False
) -> tuple[TrainState, Losses]:
    """One update. `turn` gives crops a new rotation first, for batches that were built ahead of time."""
    turning, dropping, dropout = jax.random.split(jax.random.fold_in(jax.random.key(moment.seed), moment.step), 3)
    if turn and settings.model.backbone != "minkunet":  # its tables are tied to the axes
        batch = turn_crops(batch, turning, settings)
    batch = drop_features(batch, dropping, settings)
    variables = state.variables
    losses, gradients, statistics = accumulated(variables, batch, dropout, settings)
    transformation = build_optimizer(settings.optimizer, moment.momentum)
    descent, optimizer = transformation.update(gradients, state.optimizer, variables["params"])

    def moved(path: tuple, weights: Array, direction: Array) -> Array:
        slow = any(part.key == OFFSETS for part in path)
        return weights - moment.learning_rate * (settings.optimizer.offset_rate if slow else 1) * direction

    params = jax.tree.map_with_path(moved, variables["params"], descent)
    # The layers moved their statistics at NORM_RATE; rescaling that move gives any scheduled rate.
    factor = moment.norm_rate / NORM_RATE
    statistics = jax.tree.map(lambda old, new: old + factor * (new - old), variables["batch_stats"], statistics)
    return TrainState(variables | {"params": params, "batch_stats": statistics}, optimizer), losses
