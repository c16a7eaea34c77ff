"""The cores and the cache folder that the process may use."""

import os
from pathlib import Path

import platformdirs
import psutil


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
