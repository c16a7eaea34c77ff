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
        """Return free pages to the system if the heap has grown much since the last time."""
        if (end := self._libc.sbrk(0)) - self._end > _HEAP_GROWTH:
            self._libc.malloc_trim(0)
            self._end = end


@functools.cache
def keep_freed_memory() -> _Heap | None:
    """Make glibc keep freed blocks for reuse, and return its heap; or None with another C library.

    XLA allocates its CPU scratch memory anew on every call, and faulting those pages in again can take longer than
    the arithmetic. Threads keep the arena they have, so this must run before JAX first computes.
    """
    return _Heap() if platform.libc_ver()[0] == "glibc" and os.environ.get("PB_JAX_KEEP_MEMORY") != "0" else None


def release_abandoned_memory() -> None:
    """Return free blocks to the system if the heap has grown. Call it between steps.

    For the first few steps, glibc fails to reuse an aligned block and grows the heap instead. The blocks left behind
    would add up to several times a step's memory.
    """
    if heap := keep_freed_memory():
        heap.trim_if_grown()
