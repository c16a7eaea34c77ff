"""The training step: one pure function, compiled once per run."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pb_jax.config import Settings, given
from pb_jax.data.batch import Batch
from pb_jax.devices import COMPILER_OPTIONS
from pb_jax.models.build import Variables, build_model, initial_variables
from pb_jax.models.layers import NORM_RATE
from pb_jax.training.augment import drop_features, turn_crops
from pb_jax.training.losses import Losses, total_loss
from pb_jax.training.optimizer import build_optimizer, learning_rate, norm_rate


class TrainState(NamedTuple):
    variables: Variables
    optimizer: Any


class Moment(NamedTuple):
    """Where a run stands. Arguments of the step, so that no schedule is compiled into it."""

    step: np.int32
    learning_rate: np.float32
    norm_rate: np.float32

    @classmethod
    def at(cls, settings: Settings, step: int, progress: float) -> "Moment":
        rates = learning_rate(settings.optimizer, progress), norm_rate(settings.optimizer, progress, step)
        return cls(np.int32(step), np.float32(rates[0]), np.float32(rates[1]))


def initial_state(settings: Settings) -> TrainState:
    variables = initial_variables(build_model(settings), settings)
    return TrainState(variables, jax.jit(build_optimizer(settings.optimizer).init)(variables["params"]))


def loss_and_gradients(variables: Variables, batch: Batch, key: Array, settings: Settings) -> tuple[Losses, Any, Any]:
    """The losses, their gradient by the parameters, and the updated running statistics."""

    def objective(params: Any) -> tuple[Array, tuple[Losses, Any]]:
        outputs, mutated = build_model(settings).apply(
            variables | {"params": params}, batch, train=True, rngs={"dropout": key}, mutable="batch_stats"
        )
        losses = total_loss(
            outputs, given(batch.targets), batch.levels[0].mask, **settings.loss.model_dump(exclude={"balance"})
        )
        return losses.total, (losses, mutated["batch_stats"])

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

    shapes = Losses(*[jnp.float32(0)] * 4), variables["params"], variables["batch_stats"]
    return jax.lax.scan(add, jax.tree.map(jnp.zeros_like, shapes), (stacked, jax.random.split(key, parts)))[0]


@functools.partial(
    jax.jit, static_argnames=("settings", "turn"), donate_argnames="state", compiler_options=COMPILER_OPTIONS
)
def train_step(
    state: TrainState, batch: Batch, moment: Moment, settings: Settings, turn: bool = False
) -> tuple[TrainState, Losses]:
    """One update. `turn` gives crops a new rotation first, for batches that were built ahead of time."""
    turning, dropping, dropout = jax.random.split(
        jax.random.fold_in(jax.random.key(settings.train.seed), moment.step), 3
    )
    if turn:
        batch = turn_crops(batch, turning, settings)
    batch = drop_features(batch, dropping, settings)
    variables = state.variables
    losses, gradients, statistics = accumulated(variables, batch, dropout, settings)
    descent, optimizer = build_optimizer(settings.optimizer).update(gradients, state.optimizer, variables["params"])
    params = jax.tree.map(lambda p, d: p - moment.learning_rate * d, variables["params"], descent)
    # The layers moved their statistics at NORM_RATE; rescaling that move gives any scheduled rate.
    factor = moment.norm_rate / NORM_RATE
    statistics = jax.tree.map(lambda old, new: old + factor * (new - old), variables["batch_stats"], statistics)
    return TrainState(variables | {"params": params, "batch_stats": statistics}, optimizer), losses
