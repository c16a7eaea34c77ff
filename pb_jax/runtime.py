"""What the process may use: cores, a cache folder, memory. Imports no JAX until asked to set it up."""

import ctypes
import functools
import os
import platform
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import platformdirs
import psutil

T = TypeVar("T")
R = TypeVar("R")

# From glibc's malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8
_HEAP_GROWTH = 64 << 20  # bytes


class Team:
    """The processes that share a job. `pb_jax.connect` sets these."""

    rank = 0
    size = 1

    @classmethod
    def share(cls, items: Sequence[T]) -> Sequence[T]:
        return items[cls.rank :: cls.size]


def cores() -> int:
    """The number of cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return int(os.environ.get("PJRT_NPROC") or os.cpu_count() or 1)


def limit_threads(count: int) -> None:
    """Limits the host's work to `count` cores. Call it before any other function.

    On Linux the process is confined to that many cores. Elsewhere each thread pool is limited to that size.
    """
    count = min(count, cores())
    for name in ("PJRT_NPROC", "RAYON_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):  # XLA, lazrs, BLAS
        os.environ[name] = str(count)
    if hasattr(os, "sched_setaffinity"):
        busy = psutil.cpu_percent(interval=0.05, percpu=True)  # so that two limited jobs pick different cores
        chosen = sorted(os.sched_getaffinity(0), key=lambda core: busy[core % len(busy)])[:count]
        for thread in psutil.Process().threads():
            os.sched_setaffinity(thread.id, chosen)


def cache_dir() -> Path:
    """Where prepared scenes and compiled programs are kept. Safe to delete while nothing runs."""
    return Path(os.environ.get("PB_JAX_CACHE") or platformdirs.user_cache_dir("pb-jax"))


def ordered_map(function: Callable[[T], R], items: Iterable[T], workers: int | None = None) -> Generator[R, None, None]:
    """`map` on threads, working a bounded distance ahead of the consumer."""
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


class _Heap:
    """glibc's heap, set to reuse large blocks instead of handing them back to the kernel."""

    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None)
        self._libc.mallopt(_M_ARENA_MAX, 1)  # only the main arena can hold blocks above 64 MiB
        self._libc.mallopt(_M_MMAP_MAX, 0)
        self._libc.mallopt(_M_TRIM_THRESHOLD, -1)
        self._libc.sbrk.restype = ctypes.c_ssize_t
        self._end = self._libc.sbrk(0)

    def trim_if_grown(self) -> None:
        if (end := self._libc.sbrk(0)) - self._end > _HEAP_GROWTH:
            self._libc.malloc_trim(0)
            self._end = end


@functools.cache
def keep_freed_memory() -> _Heap | None:
    """XLA allocates its CPU scratch memory anew on every call, and faulting those pages in again can take
    longer than the arithmetic. Threads keep the arena they have, so this must run before JAX first computes.
    """
    return _Heap() if platform.libc_ver()[0] == "glibc" and os.environ.get("PB_JAX_KEEP_MEMORY") != "0" else None


def release_abandoned_memory() -> None:
    """Call between steps. For the first few, glibc fails to reuse an aligned block and grows the heap instead;
    this returns the blocks left behind, which would otherwise add up to several times a step's memory."""
    if heap := keep_freed_memory():
        heap.trim_if_grown()


@functools.cache
def setup_jax() -> None:
    """Process-wide settings for training and prediction. A compilation cache that the user chose stays."""
    keep_freed_memory()
    import jax

    # A queued CPU step would hold its own scratch memory, and gain nothing: the loader has its own threads.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(cache_dir() / "compiled"))
