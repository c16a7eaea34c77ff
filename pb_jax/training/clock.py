"""How far a run has come, by its steps or by its minutes, whichever is further."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field

from pb_jax.config.settings import TrainSettings


@dataclass
class Clock:
    """Tracks the share of a run that is done, which the schedules read."""

    settings: TrainSettings
    started: float  # time.monotonic() when the budget began, earlier sittings of a resumed run included
    step: int = 0
    progress: float = 0.0  # 0 to 1; what the schedules read
    reserve: float = 2.0  # seconds kept for the last validation and checkpoint
    validation_due: bool = field(default=False, init=False)  # after the last step
    by_time: float = field(default=0.0, init=False)  # the progress by this process's own watch
    _last_tick: float | None = field(default=None, init=False)

    @property
    def seconds(self) -> float:
        """The time that the run has taken, earlier sittings included."""
        return time.monotonic() - self.started

    def next_steps(self, most: int) -> list[tuple[int, float]]:
        """Return the number and progress of each step up to a multiple of `most`, a checkpoint or a validation."""
        steps = [(self.step, self.progress)]
        for step in range(self.step + 1, (self.step // most + 1) * most):
            progress = max(self.progress, self._by_steps(step))
            if step % self.settings.checkpoint_every == 0 or self._validations(progress) > self._validations(
                self.progress
            ):
                break
            steps.append((step, progress))
        return steps

    def _by_steps(self, step: int) -> float:
        return min(step / self.settings.steps, 1.0) if self.settings.steps else 0.0

    def _validations(self, progress: float) -> int:
        """How many are due by then. The last is due at the end."""
        return int(progress * self.settings.validations)

    def tick(self, steps: int = 1) -> None:
        """Counts some steps, and moves `by_time` on."""
        self.step += steps
        now, done = self.seconds, max(self.by_time, self.progress)
        if self.settings.minutes:
            # The step takes its share of the time that was left, so that time lost to preparation,
            # compilation or validation squeezes the rest of the schedule instead of skipping part of it.
            before = now if self._last_tick is None else self._last_tick
            left = 60 * self.settings.minutes - self.reserve - before
            self.by_time = 1.0 if now - before >= left else done + (1 - done) * (now - before) / left
        self._last_tick = now

    def settle(self, by_time: float) -> None:
        """Moves `progress` on, given the `by_time` that all processes go by."""
        before, self.progress = self.progress, min(max(self.progress, by_time, self._by_steps(self.step)), 1.0)
        self.validation_due = self._validations(self.progress) > self._validations(before)

    def saved(self) -> dict[str, float]:
        """Return what a checkpoint stores of the clock."""
        return {"progress": self.progress, "seconds": self.seconds, "validation_due": int(self.validation_due)}

    def resume(self, step: int, saved: Mapping[str, float]) -> None:
        """Go on from what `saved` returned at `step`."""
        self.step, self.progress, self.started = step, saved["progress"], self.started - saved["seconds"]
        self.validation_due = bool(saved["validation_due"])

    def skip_pause(self) -> None:
        """Keeps the time since the last step, which went on something else, out of the next step's share."""
        self._last_tick = self.seconds
