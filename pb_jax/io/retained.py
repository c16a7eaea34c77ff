"""Keeps what was decompressed from a file, so that writing its labelled copy need not decompress it again."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import BinaryIO, TypeVar

T = TypeVar("T")

MOST_BYTES = 512 << 20  # a larger file is read twice

_RETAINED: ContextVar[dict[tuple[int, ...], list] | None] = ContextVar("retained", default=None)


@contextmanager
def retaining() -> Iterator[None]:
    """Within the block, the file that was last read to its end is read again from memory."""
    token = _RETAINED.set({})
    try:
        yield
    finally:
        _RETAINED.reset(token)


def retained(stream: BinaryIO, size: int, chunks: Iterator[T]) -> Iterator[T]:
    """Yield `chunks`, which are read from `stream` and take `size` bytes, or those of an earlier read of that file."""
    if (kept := _RETAINED.get()) is None or size > MOST_BYTES:
        yield from chunks
        return
    status, seen = os.fstat(stream.fileno()), []
    key = status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns
    for chunk in kept.get(key, chunks):
        seen.append(chunk)
        yield chunk
    kept.clear()
    kept[key] = seen
