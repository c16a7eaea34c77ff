"""The training loop: steps, logging, validation and checkpoints."""

import signal
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import NoReturn

import jax
import numpy as np

from pb_jax.errors import InputError
from pb_jax.models.experiment import Experiment, Variables
from pb_jax.runs import RunFolder
from pb_jax.scenes.scene import Scene
from pb_jax.system import devices
from pb_jax.system.allocator import release_abandoned_memory
from pb_jax.system.parallel import ProcessGroup
from pb_jax.system.status import progress_bar, say
from pb_jax.training.clock import Clock
from pb_jax.training.dispatch import run_steps, steps_at_once
from pb_jax.training.feed import Feed
from pb_jax.training.loss_log import LossLog
from pb_jax.training.step import Moment, TrainState, initial_state
from pb_jax.training.validation import Validation

_FIRST_VALIDATION_SECONDS = 6  # a guess, for when there is no earlier one to go by
_STEPS_BETWEEN_AGREEMENTS = 10  # each makes the host wait for the devices


@contextmanager
def _deferred_interrupt() -> Iterator[threading.Event]:
    """Turns the first Ctrl-C or SIGTERM into an event, so that the loop can save. A second one acts at once."""
    asked = threading.Event()
    on_main = threading.current_thread() is threading.main_thread()
    before = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM) if on_main}

    def restore() -> None:
        for number, handler in before.items():
            signal.signal(number, handler)

    def handle(*_: object) -> None:
        asked.set()
        restore()

    for number in before:
        signal.signal(number, handle)
    try:
        yield asked
    finally:
        restore()


def _save(folder: RunFolder, state: TrainState, clock: Clock) -> None:
    # As host arrays, which open on any device later.
    parts = jax.device_get(state._asdict())
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(parts)):
        raise InputError(
            f"{folder.path}: the weights at step {clock.step} are not finite; earlier checkpoints are kept"
        )
    folder.checkpoints.save(clock.step, parts | {"clock": clock.saved()})


def _start(
    folder: RunFolder, experiment: Experiment, started: float, variables: Variables | None
) -> tuple[TrainState, Clock]:
    state, clock = initial_state(experiment), Clock(experiment.settings.train, started)
    if steps := folder.steps():
        parts = folder.checkpoints.restore(steps[-1], jax.device_get(state._asdict()) | {"clock": None})
        clock.resume(steps[-1], parts.pop("clock"))
        state = TrainState(**parts)
        say(f"Resuming from step {clock.step}" if clock.progress < 1 else f"This run finished at step {clock.step}")
    elif variables is not None:
        state = state._replace(variables=variables)
        clock.validation_due = True  # to show what fine-tuning changes
        _save(folder, state, clock)  # from here on, the run that they came from may change or go
    return devices.replicate(state), clock


def _stop(clock: Clock) -> NoReturn:
    say(f"Saved step {clock.step}; the same command resumes")
    raise KeyboardInterrupt


def _validate(
    folder: RunFolder, validation: Validation, state: TrainState, clock: Clock, interrupted: threading.Event
) -> str:
    """Logs the scores of a saved state, and returns them in words."""
    before = time.monotonic()
    if (scores := validation(state.variables, interrupted.is_set)) is None:
        _stop(clock)
    folder.metrics.add({"step": clock.step, "seconds": round(clock.seconds, 2)} | scores)
    clock.reserve = 2 + time.monotonic() - before
    if scores["val_miou"] is None:
        return "  val mIoU unknown: no labelled point was scored"
    classes = ", ".join(f"{name} {iou:.1f}" for name, iou in scores["val_iou"].items() if iou is not None)
    return f"  val mIoU {scores['val_miou']:.1f} ({classes})"


def _owes_validation(folder: RunFolder, clock: Clock) -> bool:
    """Whether the run was stopped between a checkpoint and the scores that were due with it."""
    done = any(record["step"] == clock.step and "val_miou" in record for record in folder.metrics.records())
    return bool(devices.from_all(clock.validation_due and not done)[0])  # the first process keeps the metrics


def _advance(clock: Clock, steps: int, interrupted: bool) -> bool:
    """Counts `steps`, and says whether to stop. Processes must decide alike, so they pool clocks and signals."""
    clock.tick(steps)
    if ProcessGroup.size > 1 and clock.step % _STEPS_BETWEEN_AGREEMENTS >= steps:
        clock.settle(0.0)
        return False
    by_time, stop = devices.from_all([clock.by_time, interrupted]).max(axis=0)
    clock.settle(float(by_time))
    return bool(stop)


def run_training(
    folder: RunFolder,
    experiment: Experiment,
    feed: Feed,
    validation_scenes: Sequence[Scene],
    *,
    started: float,
    variables: Variables | None = None,
) -> None:
    """Train into `folder` from its newest checkpoint, or else from `variables` or random weights."""
    settings, train = experiment.settings, experiment.settings.train
    state, clock = _start(folder, experiment, started, variables)
    validation = Validation(validation_scenes, experiment) if validation_scenes else None
    log = LossLog(folder, experiment)
    if validation and train.validations == 1:
        clock.reserve += _FIRST_VALIDATION_SECONDS
    batches, at_once = feed.starting_at(clock.step), steps_at_once(settings)
    with closing(batches), _deferred_interrupt() as interrupted, progress_bar("Training") as show:
        if validation and _owes_validation(folder, clock):
            score = _validate(folder, validation, state, clock, interrupted)
            say(f"step {clock.step}{score}" if clock.step else f"Before fine-tuning:{score}")
        while clock.progress < 1:
            moments = [Moment.at(settings, step, progress) for step, progress in clock.next_steps(at_once)]
            with log.waiting():
                parcels = [next(batches) for _ in moments]
            state, losses = run_steps(state, parcels, moments, experiment, feed.repeats)
            release_abandoned_memory()
            log.add(range(clock.step + 1, clock.step + 1 + len(moments)), losses)
            stop = _advance(clock, len(moments), interrupted.is_set())
            validate = validation is not None and clock.validation_due
            # Before validation, which may take longer than a job scheduler waits after SIGTERM.
            if save := stop or validate or clock.progress == 1 or clock.step % train.checkpoint_every == 0:
                log.wait()
                log.write(clock)
                _save(folder, state, clock)
            elif clock.step % train.log_every == 0:
                log.write(clock)
            if stop:
                _stop(clock)
            if validation and validate:
                score = _validate(folder, validation, state, clock, interrupted)
                say(f"step {clock.step}  {log.note}{score}")
            if save:
                clock.skip_pause()
            show(clock.progress, f"step {clock.step}  {log.note}")
