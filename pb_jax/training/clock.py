"""How far a run has come, by its steps or by its minutes, whichever is further."""

import time
from dataclasses import dataclass, field

from pb_jax.config import TrainSettings


@dataclass
class Clock:
    settings: TrainSettings
    started: float  # time.monotonic() when the budget began, earlier sittings of a resumed run included
    step: int = 0
    progress: float = 0.0  # 0 to 1; what the schedules read
    reserve: float = 2.0  # seconds kept for the last validation and checkpoint
    _last_tick: float | None = field(default=None, init=False)

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.started

    def tick(self) -> None:
        """Counts one step."""
        self.step += 1
        now, by_time = self.seconds, 0.0
        if self.settings.minutes:
            # The step takes its share of the time that was left, so that time lost to preparation,
            # compilation or validation squeezes the rest of the schedule instead of skipping part of it.
            before = now if self._last_tick is None else self._last_tick
            left = 60 * self.settings.minutes - self.reserve - before
            by_time = 1.0 if now - before >= left else self.progress + (1 - self.progress) * (now - before) / left
        by_steps = self.step / self.settings.steps if self.settings.steps else 0.0
        self.progress, self._last_tick = min(max(by_time, by_steps), 1.0), now

    def skip_pause(self) -> None:
        """Keeps the time since the last step, which went on something else, out of the next step's share."""
        self._last_tick = self.seconds
