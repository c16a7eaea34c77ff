"""The training step: one pure function of the state, a batch and the schedules."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pb_jax import ops
from pb_jax.config import Settings, per_level
from pb_jax.data.batch import Batch
from pb_jax.data.pipeline import Pipeline
from pb_jax.errors import InputError
from pb_jax.models.experiment import Experiment, Variables
from pb_jax.models.layers import NORM_RATE, OFFSETS, PENALTIES
from pb_jax.system.devices import COMPILER_OPTIONS
from pb_jax.training.device_augment import drop_features, turn_crops
from pb_jax.training.losses import Losses, cell_labels, level_losses, semantic_loss, total_loss
from pb_jax.training.optimizer import build_optimizer, learning_rate, momentum, norm_rate

Terms = dict[str, Array]  # each term of the loss by name, and their "total"


class TrainState(NamedTuple):
    """The weights and the optimizer's state."""

    variables: Variables
    optimizer: Any


class Moment(NamedTuple):
    """The step's number and its scheduled rates. They are arguments, so that no schedule is compiled into the step."""

    seed: np.int32
    step: np.int32
    learning_rate: np.float32
    momentum: np.float32
    norm_rate: np.float32

    @classmethod
    def at(cls, settings: Settings, step: int, progress: float) -> "Moment":
        """Read the schedules at `progress`, the share of the run that is done."""
        own = settings.optimizer
        rates = learning_rate(own, progress), momentum(own, progress), norm_rate(own, progress, step)
        return cls(np.int32(settings.train.seed), np.int32(step), *map(np.float32, rates))


def initial_state(experiment: Experiment) -> TrainState:
    """Return random weights and a fresh optimizer."""
    variables = experiment.initial_variables()
    return TrainState(variables, jax.jit(build_optimizer(experiment.settings.optimizer).init)(variables["params"]))


def loss_names(experiment: Experiment) -> tuple[str, ...]:
    """Return the names of the terms of the loss, and of their total."""
    return *Losses._fields, "cells", "coarse", "deformation", *dict(experiment.custom.losses)


def training_losses(variables: Variables, batch: Batch, key: Array, experiment: Experiment) -> tuple[Terms, Any]:
    """Run the network in training mode. Returns each term of the loss, and the updated running statistics."""
    settings, targets = experiment.settings, batch.targets
    assert targets is not None
    outputs, mutated = experiment.model.apply(
        variables,
        batch,
        train=not settings.optimizer.freeze_norm,
        rngs={"dropout": key},
        mutable=["batch_stats", PENALTIES],
    )
    classes, loss = settings.data.classes, settings.loss
    weights, allowed = loss.class_weights or None, classes.allowed if classes.partial else None
    factors = loss.beta, loss.lambda1, loss.lambda2
    terms = total_loss(outputs, targets, batch.mask, *factors, weights, loss.jaccard, allowed)._asdict()
    zero = jnp.zeros_like(terms["total"])
    added = {"cells": zero, "coarse": zero, "deformation": sum(jax.tree.leaves(mutated.get(PENALTIES)), zero)}
    finest, labels = outputs.semantic, targets.labels
    if batch.raw:
        # A cell learns the mixture of its points' classes, which shows in prediction where it pays to look at them.
        finest, own = outputs.cells, jnp.where(batch.mask, batch.raw.up[..., 0], 0)
        added["cells"] = semantic_loss(ops.per_pack(ops.gather, finest, own), labels, batch.mask, weights, allowed)
    if settings.model.retro:
        labels = cell_labels(labels, batch.raw, finest.shape[1], len(classes)) if batch.raw else labels
        shares = per_level(settings.retro.weights, settings.model.levels)
        _, *above = level_losses([finest, *outputs.coarse], labels, batch.levels, weights)
        added["coarse"] = sum((share * own for share, own in zip(shares[1:], above, strict=False)), zero)
        terms["total"] += (shares[0] - 1) * terms["semantic"]
    for name, function in experiment.custom.losses:
        if name in terms | added:
            raise InputError(f"the loss {name!r} has the name of one of pb-jax's own; choose another")
        if (value := jnp.asarray(function(outputs, batch), zero.dtype)).shape:
            raise InputError(f"the loss {name!r} must return one number, not an array {list(value.shape)}")
        added[name] = value
    return terms | added | {"total": sum(added.values(), terms["total"])}, mutated.get("batch_stats", {})


def loss_and_gradients(
    variables: Variables, batch: Batch, key: Array, experiment: Experiment
) -> tuple[Terms, Any, Any]:
    """Return the losses, their gradient by the parameters, and the updated running statistics."""

    def objective(params: Any) -> tuple[Array, tuple[Terms, Any]]:
        losses, statistics = training_losses(variables | {"params": params}, batch, key, experiment)
        return losses["total"], (losses, statistics)

    gradients, (losses, statistics) = jax.grad(objective, has_aux=True)(variables["params"])
    return losses, gradients, statistics


def accumulated(variables: Variables, batch: Batch, key: Array, experiment: Experiment) -> tuple[Terms, Any, Any]:
    """Run `loss_and_gradients` over `batch.accumulate` parts in turn, each weighted by its real points."""
    parts = experiment.settings.batch.accumulate
    if parts == 1:
        return loss_and_gradients(variables, batch, key, experiment)
    # Consecutive packs go to different parts, so that each part is spread over all devices.
    stacked = jax.tree.map(lambda array: array.reshape(-1, parts, *array.shape[1:]).swapaxes(0, 1), batch)
    points = jnp.maximum(batch.levels[0].mask.sum(), 1)

    def add(total: Any, item: tuple[Batch, Array]) -> tuple[Any, None]:
        share = item[0].levels[0].mask.sum() / points
        result = loss_and_gradients(variables, *item, experiment)
        return jax.tree.map(lambda before, own: before + share * own, total, result), None

    shapes = dict.fromkeys(loss_names(experiment), jnp.float32(0)), variables["params"], variables["batch_stats"]
    return jax.lax.scan(add, jax.tree.map(jnp.zeros_like, shapes), (stacked, jax.random.split(key, parts)))[0]


def step_keys(seed: Any, step: Any) -> Array:
    """Return a step's three random keys: for turning crops, dropping features, and dropout."""
    return jax.random.split(jax.random.fold_in(jax.random.key(seed), step), 3)


def augmented(batch: Batch, keys: Array, pipeline: Pipeline, turn: bool) -> Batch:
    """Apply the augmentation that runs on the device, with the `keys` of `step_keys`."""
    if turn and not pipeline.recipe.voxels:  # the tables of voxels are tied to the axes
        batch = turn_crops(batch, keys[0], pipeline)
    return drop_features(batch, keys[1], pipeline)


def updated_state(
    state: TrainState, batch: Batch, moment: Moment, experiment: Experiment, turn: bool = False
) -> tuple[TrainState, Terms]:
    """Update the weights once. `turn` gives crops a new rotation first, for batches that are stored or reused."""
    settings, keys = experiment.settings, step_keys(moment.seed, moment.step)
    batch = augmented(batch, keys, experiment.pipeline, turn)
    variables = state.variables
    losses, gradients, statistics = accumulated(variables, batch, keys[2], experiment)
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


# One step by itself, for a batch at hand. `dispatch.run_steps` is how a run takes its steps.
train_step = jax.jit(
    updated_state, static_argnames=("experiment", "turn"), donate_argnames="state", compiler_options=COMPILER_OPTIONS
)
