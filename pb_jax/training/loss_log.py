"""Collects the losses of steps that may still be running, and logs their means."""

import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from jax import Array

from pb_jax.errors import InputError
from pb_jax.models.experiment import Experiment
from pb_jax.runs import RunFolder
from pb_jax.training.clock import Clock
from pb_jax.training.optimizer import learning_rate
from pb_jax.training.step import loss_names

_STEPS_AHEAD = 2  # the host waits only for a call that has so many steps queued behind it, so the device never idles
_OWN_BACKBONE_ADVICE = ". If your backbone uses jnp.max, whose compiled gradient can be NaN, use ops.neighbor_max"


class LossLog:
    """The losses since the last line of a run's log."""

    def __init__(self, folder: RunFolder, experiment: Experiment) -> None:
        self._folder, self._settings = folder, experiment.settings
        self._shown = ("semantic", "boundary", "direction", *dict(experiment.custom.losses))
        self._running: deque[tuple[range, Array]] = deque()
        self._finished: list[np.ndarray] = []
        self._names, self._step = loss_names(experiment), 0  # the last step that has finished
        self._since, self._waited = time.monotonic(), 0.0
        self.note = ""

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Counts the time inside as spent waiting for data."""
        before = time.monotonic()
        yield
        self._waited += time.monotonic() - before

    def add(self, steps: range, losses: Array) -> None:
        """Note the `losses` that `run_steps` gave for `steps`, which count from 1 and may still be running."""
        self._running.append((steps, losses))
        self.wait(_STEPS_AHEAD)

    def wait(self, leave: int = 0) -> None:
        """Wait for each call that has `leave` or more steps behind it. Raises on a non-finite loss."""
        while self._running and self._running[-1][0].stop - self._running[0][0].stop >= leave:
            steps, losses = self._running.popleft()
            rows = np.asarray(losses)[: len(steps)]
            if not (finite := np.isfinite(rows[:, self._names.index("total")])).all():
                step = steps[finite.argmin()]
                raise InputError(
                    f"{self._folder.path}: the loss at step {step} is not finite; earlier checkpoints are kept. "
                    "Train into another --out with a lower optimizer.learning_rate"
                    + (_OWN_BACKBONE_ADVICE if ":" in self._settings.model.backbone else "")
                )
            self._finished.extend(rows)
            self._step = steps[-1]

    def write(self, clock: Clock) -> None:
        """Log the mean losses of the steps that have finished since the last call."""
        if not self._finished:
            return
        mean = dict(zip(self._names, np.mean(self._finished, axis=0).tolist(), strict=True))
        self._finished.clear()
        record = {"loss" if name == "total" else f"{name}_loss": value for name, value in mean.items()}
        record["data_wait"] = round(self._waited / max(time.monotonic() - self._since, 1e-9), 4)
        self._since, self._waited = time.monotonic(), 0.0
        rate = learning_rate(self._settings.optimizer, clock.progress)
        moment = {"step": self._step, "seconds": round(clock.seconds, 2), "learning_rate": rate}
        self._folder.metrics.add(moment | record)
        self.note = "  ".join(f"{name} {mean[name]:.3f}" for name in self._shown)
