"""Tunes glibc's allocator for the large blocks that XLA takes and frees at every step."""

import ctypes
import functools
import os
import platform

# From glibc's malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8
_HEAP_GROWTH = 64 << 20  # bytes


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
