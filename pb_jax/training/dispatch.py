"""Hands training steps to the devices, several in one call."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pb_jax.config import Settings
from pb_jax.data.parcels import Layout, Parcel
from pb_jax.models.experiment import Experiment
from pb_jax.system import devices
from pb_jax.training.step import Moment, TrainState, loss_names, updated_state

_MOST_STEPS = 8


def steps_at_once(settings: Settings) -> int:
    """Return how many steps one call takes. A CPU gains nothing from several, and a line of the log ends a call."""
    most = _MOST_STEPS if devices.accelerated() else 1
    return max(count for count in range(1, most + 1) if settings.train.log_every % count == 0)


def run_steps(
    state: TrainState, parcels: Sequence[Parcel], moments: Sequence[Moment], experiment: Experiment, turn: bool
) -> tuple[TrainState, Array]:
    """Take a step for each of `parcels`. Returns without waiting, with the losses [steps, `loss_names`].

    If there are fewer than `steps_at_once`, idle steps fill the call, so that a run compiles only one program. Their
    rows of the losses mean nothing.
    """
    idle = steps_at_once(experiment.settings) - len(parcels)
    table = np.array([[1, *(value.view(np.int32) for value in moment)] for moment in moments], np.int32)
    buffers = [parcel.buffers for parcel in [*parcels] + [parcels[-1]] * idle]
    return train_steps(state, buffers, np.pad(table, ((0, idle), (0, 0))), parcels[0].layout, experiment, turn)


@functools.partial(
    jax.jit,
    static_argnames=("layout", "experiment", "turn"),
    donate_argnames="state",
    compiler_options=devices.COMPILER_OPTIONS,
)
def train_steps(
    state: TrainState,
    buffers: list[tuple[Array, ...]],
    table: Array,
    layout: Layout,
    experiment: Experiment,
    turn: bool,
) -> tuple[TrainState, Array]:
    """Each row of `table` holds whether its step counts, and then the bits of its `Moment`."""

    def step(state: TrainState, own: tuple[Array, ...], row: Array) -> tuple[TrainState, Array]:
        moment = Moment(row[1], row[2], *jax.lax.bitcast_convert_type(row[3:], jnp.float32))  # type: ignore[arg-type]
        state, losses = updated_state(state, Parcel(own, layout).unpacked(), moment, experiment, turn)
        return state, jnp.stack([losses[name] for name in loss_names(experiment)])

    def unless_idle(before: TrainState, item: tuple[tuple[Array, ...], Array]) -> tuple[TrainState, Array]:
        # A branch, or a loop of varying length, would make a GPU report to the host at every step.
        after, losses = step(before, *item)
        return jax.tree.map(functools.partial(jnp.where, item[1][0] > 0), after, before), losses

    if len(buffers) == 1:  # a single step is never idle, and needs no loop
        state, losses = step(state, buffers[0], table[0])
        return state, losses[None]
    return jax.lax.scan(unless_idle, state, (tuple(map(jnp.stack, zip(*buffers, strict=True))), table))
