"""The cores and the cache folder that the process may use."""

import functools
import os
import tempfile
from pathlib import Path

import platformdirs
import psutil

from pb_jax.system.scratch import lasting_scratch_folder
from pb_jax.system.status import warn

_PARTS = ("compiled", "numba", "outlines", "samples", "scenes")  # of the cache folder


def cores() -> int:
    """Return the number of cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return int(os.environ.get("PJRT_NPROC") or os.cpu_count() or 1)


def limit_threads(count: int) -> None:
    """Limit the host's work to `count` cores. Call it before any other function.

    On Linux the process is confined to that many cores. Elsewhere each thread pool is limited to that size.

    Args:
        count: The most cores to use. More than the process may use is the same as all of them.

    Example:
        >>> pb_jax.limit_threads(4)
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
    """Return the folder for prepared scenes, compiled programs and scratch files.

    If the configured one cannot be written to, a temporary one takes its place until the process ends, with a warning.
    """
    return _writable(Path(os.environ.get("PB_JAX_CACHE") or platformdirs.user_cache_dir("pb-jax")))


@functools.cache
def _writable(cache: Path) -> Path:
    folder = cache
    try:
        cache.mkdir(parents=True, exist_ok=True)
        # In a shared cache, another user may have made one of these.
        for folder in [cache, *(cache / name for name in _PARTS if (cache / name).is_dir())]:
            tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        temporary = lasting_scratch_folder(Path(tempfile.gettempdir()), _writable)
        warn(
            f"cannot write to the cache folder {folder} ({error.strerror}), so {temporary} serves until this job ends. "
            "Set PB_JAX_CACHE to a writable folder on disk"
        )
        return temporary
    return cache
