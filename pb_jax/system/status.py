"""Status lines and progress bars. They go to standard error, which leaves standard output to results."""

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


def say(message: str) -> None:
    console.print(message)


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[float, str], str]]:
    """Yields `update(share done, note)`, which returns the ETA in words. In a log file the bar is a line now and then.

    The ETA follows the mean rate since the first update, so that it holds across the stages of a long job.
    """
    live = console.is_terminal or console.is_jupyter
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
    """`items`, under a progress bar."""
    with progress_bar(title) as update:
        for done, item in enumerate(items, 1):
            yield item
            update(done / total, f"{done:,} of {total:,}")
