"""The training loop: steps, logging, validation and checkpoints."""

import math
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import NoReturn

import jax
import numpy as np

from pb_jax.data.batch import Batch
from pb_jax.errors import InputError
from pb_jax.models.experiment import Experiment, Variables
from pb_jax.runs import RunFolder
from pb_jax.scenes.scene import Scene
from pb_jax.system import devices
from pb_jax.system.allocator import release_abandoned_memory
from pb_jax.system.parallel import ProcessGroup
from pb_jax.system.status import progress_bar, say
from pb_jax.training.clock import Clock
from pb_jax.training.feed import batches_from
from pb_jax.training.optimizer import learning_rate
from pb_jax.training.step import Moment, Terms, TrainState, initial_state, train_step
from pb_jax.training.validation import Validation

_STEPS_AHEAD = 2  # dispatched before the host waits for a result, so that the device never idles
_FIRST_VALIDATION_SECONDS = 6  # a guess, for when there is no earlier one to go by
_STEPS_BETWEEN_AGREEMENTS = 10  # each makes the host wait for the devices
_OWN_BACKBONE_ADVICE = ". If your backbone uses jnp.max, whose compiled gradient can be NaN, use ops.neighbor_max"


class LossLog:
    """Collects the losses of steps that may still be running, and writes their means."""

    def __init__(self, folder: RunFolder, experiment: Experiment) -> None:
        self._folder, self._settings = folder, experiment.settings
        self._shown = ("semantic", "boundary", "direction", *dict(experiment.custom.losses))
        self._running: deque[tuple[int, Terms]] = deque()
        self._finished: list[Terms] = []
        self._since, self._waited = time.monotonic(), 0.0
        self.note = ""

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Counts the time inside as spent waiting for data."""
        before = time.monotonic()
        yield
        self._waited += time.monotonic() - before

    def add(self, step: int, losses: Terms) -> None:
        """Note the losses of a step, which may still be running."""
        self._running.append((step, losses))
        self.wait(_STEPS_AHEAD)

    def wait(self, leave: int = 0) -> None:
        """Waits until only `leave` steps still run. Raises on a non-finite loss."""
        while len(self._running) > leave:
            step, losses = jax.device_get(self._running.popleft())
            if not math.isfinite(losses["total"]):
                raise InputError(
                    f"{self._folder.path}: the loss at step {step} is not finite; earlier checkpoints are kept. "
                    "Train into another --out with a lower optimizer.learning_rate"
                    + (_OWN_BACKBONE_ADVICE if ":" in self._settings.model.backbone else "")
                )
            self._finished.append(losses)

    def write(self, clock: Clock) -> None:
        """Log the mean losses of the steps that have finished since the last call."""
        if not self._finished:
            return
        mean = {name: float(np.mean([one[name] for one in self._finished])) for name in self._finished[0]}
        self._finished.clear()
        record = {"loss" if name == "total" else f"{name}_loss": value for name, value in mean.items()}
        record["data_wait"] = round(self._waited / max(time.monotonic() - self._since, 1e-9), 4)
        self._since, self._waited = time.monotonic(), 0.0
        rate = learning_rate(self._settings.optimizer, clock.progress)
        step = clock.step - len(self._running)
        self._folder.metrics.add({"step": step, "seconds": round(clock.seconds, 2), "learning_rate": rate} | record)
        self.note = "  ".join(f"{name} {mean[name]:.3f}" for name in self._shown)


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


def _advance(clock: Clock, interrupted: bool) -> bool:
    """Counts a step, and says whether to stop. Processes must decide alike, so they pool clocks and signals."""
    clock.tick()
    if ProcessGroup.size > 1 and clock.step % _STEPS_BETWEEN_AGREEMENTS:
        clock.settle(0.0)
        return False
    by_time, stop = devices.from_all([clock.by_time, interrupted]).max(axis=0)
    clock.settle(float(by_time))
    return bool(stop)


def run_training(
    folder: RunFolder,
    experiment: Experiment,
    batch_at: Callable[[int], Batch],
    validation_scenes: Sequence[Scene],
    *,
    turn: bool,
    started: float,
    variables: Variables | None = None,
) -> None:
    """Train into `folder` from its newest checkpoint, or else from `variables` or random weights.

    `turn` is for batches that were built ahead of time.
    """
    settings, train = experiment.settings, experiment.settings.train
    state, clock = _start(folder, experiment, started, variables)
    validation = Validation(validation_scenes, experiment) if validation_scenes else None
    log = LossLog(folder, experiment)
    if validation and train.validations == 1:
        clock.reserve += _FIRST_VALIDATION_SECONDS
    batches = batches_from(clock.step, batch_at, stored=turn)
    with closing(batches), _deferred_interrupt() as interrupted, progress_bar("Training") as show:
        if validation and _owes_validation(folder, clock):
            score = _validate(folder, validation, state, clock, interrupted)
            say(f"step {clock.step}{score}" if clock.step else f"Before fine-tuning:{score}")
        while clock.progress < 1:
            moment = Moment.at(settings, clock.step, clock.progress)
            with log.waiting():
                batch = next(batches)
            state, losses = train_step(state, batch, moment, experiment, turn)
            release_abandoned_memory()
            log.add(clock.step + 1, losses)
            stop = _advance(clock, interrupted.is_set())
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
