"""Status lines, warnings and progress bars. They go to standard error, which leaves standard output to results.

Lines go through the logger "pb_jax", so a program's own logging set-up receives them too.
"""

import logging
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

T = TypeVar("T")

# No markup or emoji codes: file and class names are the user's text.
console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
_LOG_SECONDS = 15


class _ConsoleHandler(logging.Handler):
    """Prints each record, unless the program has set up logging to print it."""

    def emit(self, record: logging.LogRecord) -> None:
        root = logging.getLogger()
        # A handler on the root does not show that the program wants our lines: Colab and Orbax each install one.
        if any(map(_prints, log.handlers + (root.handlers if log.propagate and root.level <= logging.INFO else []))):
            return
        prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        console.print(prefix + self.format(record))
        record.printed = True
        for handler in filter(_prints, root.handlers):
            handler.addFilter(_not_printed)


def _prints(handler: logging.Handler) -> bool:
    """Return whether `handler` writes to the screen, as a standard stream's handler and Rich's do."""
    stream = getattr(handler, "stream", None)
    standard = str(getattr(stream, "name", "")).strip("<>") in ("stdout", "stderr")
    return standard or stream in (sys.stdout, sys.stderr) or hasattr(handler, "console")


def _not_printed(record: logging.LogRecord) -> bool:
    return not hasattr(record, "printed")


log = logging.getLogger("pb_jax")
log.addHandler(_ConsoleHandler())
log.setLevel(log.level or logging.INFO)


def set_quiet(quiet: bool = True) -> None:
    """Hide status lines and progress bars, or show them again. Warnings and errors are always shown.

    Args:
        quiet: Whether to hide them. This sets the level of the logger "pb_jax" to WARNING or INFO.

    Example:
        >>> set_quiet(True)
    """
    log.setLevel(logging.WARNING if quiet else logging.INFO)


def say(message: str) -> None:
    """Log a status line."""
    log.info(message, stacklevel=2)


def warn(message: str) -> None:
    """Log a warning. It is printed after "warning: ", even when status lines are hidden."""
    log.warning(message, stacklevel=2)


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[float, str], str]]:
    """Show a progress bar, and yield `update(share done, note)`, which returns the ETA in words.

    In a log file the bar is a line now and then.
    The ETA follows the mean rate since the first update, so that it holds across the stages of a long job.
    """
    live = log.isEnabledFor(logging.INFO) and (console.is_terminal or console.is_jupyter)
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=20),
        TaskProgressColumn(),
        TextColumn("{task.fields[note]}", markup=False),
    )
    bar = Progress(*columns, console=console, transient=True, redirect_stdout=False, refresh_per_second=2)
    task, logged = bar.add_task(title, total=1, note=""), time.monotonic()
    first: tuple[float, float] | None = None

    def update(done: float, note: str) -> str:
        nonlocal logged, first
        now = time.monotonic()
        since, before = first = first or (now, done)
        left = timedelta(seconds=round((now - since) * max(1 - done, 0) / (done - before))) if done > before else "?"
        bar.update(task, completed=done, note=f"ETA {left}  {note}")
        if not live and now - logged > _LOG_SECONDS:
            logged = now
            say(f"{title} {done:4.0%}  ETA {left}  {note}")
        return f"ETA {left}"

    if live:
        bar.start()
    try:
        yield update
    finally:
        if live:
            bar.stop()


def tracked(title: str, items: Iterable[T], total: int) -> Iterator[T]:
    """Yield `items` while a progress bar counts them."""
    with progress_bar(title) as update:
        for done, item in enumerate(items, 1):
            yield item
            update(done / total, f"{done:,} of {total:,}")
