"""Status lines and progress bars. They go to standard error, which leaves standard output to results."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

T = TypeVar("T")

# No markup or emoji codes: file and class names are the user's text.
console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
_LOG_SECONDS = 15


def say(message: str) -> None:
    console.print(message)


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[float, str], None]]:
    """Yields `update(share done, note)`. In a log file the bar becomes an occasional line."""
    live = console.is_terminal or console.is_jupyter
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=20),
        TaskProgressColumn(),
        TextColumn("ETA"),
        TimeRemainingColumn(),
        TextColumn("{task.fields[note]}", markup=False),
    )
    bar = Progress(*columns, console=console, transient=True, redirect_stdout=False, refresh_per_second=2)
    task, logged = bar.add_task(title, total=1, note=""), time.monotonic()

    def update(done: float, note: str) -> None:
        nonlocal logged
        bar.update(task, completed=done, note=note)
        if not live and time.monotonic() - logged > _LOG_SECONDS:
            logged, left = time.monotonic(), bar.tasks[0].time_remaining
            say(f"{title} {done:4.0%}  ETA {'?' if left is None else timedelta(seconds=left)}  {note}")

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
