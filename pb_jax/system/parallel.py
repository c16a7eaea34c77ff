"""Spreading work over threads, and over the processes of a distributed job."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from pb_jax.system.resources import cores

T = TypeVar("T")
R = TypeVar("R")


class ProcessGroup:
    """This process's number (`rank`) and how many share the job (`size`). `pb_jax.connect` sets both."""

    rank = 0
    size = 1

    @classmethod
    def share(cls, items: Sequence[T]) -> Sequence[T]:
        """Return the items that this process should work on."""
        return items[cls.rank :: cls.size]


def ordered_map(function: Callable[[T], R], items: Iterable[T], workers: int | None = None) -> Generator[R, None, None]:
    """Yield `function` of each item in order, computed on threads a bounded distance ahead of the consumer."""
    workers = workers or cores()
    pending: deque[Future[R]] = deque()
    pool = ThreadPoolExecutor(workers)
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
