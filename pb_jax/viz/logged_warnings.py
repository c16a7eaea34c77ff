"""Collects warnings, so that a picture that is passed on carries them too."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from pb_jax.system.status import log


class _Collector(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        if record.getMessage() not in self.messages:  # a cloud is read more than once
            self.messages.append(record.getMessage())


@contextmanager
def logged_warnings() -> Iterator[list[str]]:
    """Yield a list that receives each different warning logged inside the block. They are still printed."""
    collector = _Collector()
    log.addHandler(collector)
    try:
        yield collector.messages
    finally:
        log.removeHandler(collector)
