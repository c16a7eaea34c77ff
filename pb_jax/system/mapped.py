"""Arrays that lie on disk, used without becoming resident.

A mapped page counts as the process's memory from its first use until it is released, so whatever walks a large
map goes through these functions.
"""

import mmap
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import DTypeLike

from pb_jax.system.resources import cache_dir

WINDOW_BYTES = 128 << 20  # about this much of one map is resident at a time


def release(array: np.ndarray) -> None:
    """Hand the pages of the map behind `array`, if any, back to the system. Its content stays, for all threads."""
    owner: object = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    if isinstance(owner, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
        owner.madvise(mmap.MADV_DONTNEED)


def _reserve(stream: IO[bytes], size: int) -> None:
    """Grow a file that is to be mapped. A full disk raises here; under a map it would kill the process."""
    stream.flush()
    if hasattr(os, "posix_fallocate"):
        os.posix_fallocate(stream.fileno(), 0, size)
    else:
        stream.truncate(size)


def new_file(path: Path, shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """Create a .npy file, and return a writable memory map of it."""
    array = np.lib.format.open_memmap(path, "w+", dtype, shape)
    with path.open("rb+") as stream:
        _reserve(stream, path.stat().st_size)
    return np.asarray(array)


def zeros(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """Return zeros, in memory if few, or else mapped from a file in the cache folder that goes when they do."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    if size <= WINDOW_BYTES // 4:
        return np.zeros(shape, dtype)
    cache_dir().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=cache_dir()) as stream:
        _reserve(stream, size)
        return np.asarray(np.memmap(stream, dtype, "r+", shape=shape))


def gather(array: np.ndarray, rows: np.ndarray | slice) -> np.ndarray:
    """Return `array[rows]` in bounded memory, however scattered the `rows` [n] are."""
    if isinstance(rows, slice):
        result = np.array(array[rows])
        release(array)
        return result
    result = np.empty((len(rows), *array.shape[1:]), array.dtype)
    for part in _by_window(array, rows):
        result[part] = array[rows[part]]
    return result


def scatter(array: np.ndarray, rows: np.ndarray, values: np.ndarray) -> None:
    """Set `array[rows] = values` in bounded memory, however scattered the `rows` [n] are."""
    for part in _by_window(array, rows):
        array[rows[part]] = values[part]


def _by_window(array: np.ndarray, rows: np.ndarray) -> Iterator[np.ndarray | slice]:
    """Yield the positions in `rows` that fall into each window of `array`, which is released after each."""
    per_window = max(WINDOW_BYTES // array.strides[0], 1)
    if len(array) <= per_window:
        yield slice(None)
        release(array)
        return
    windows = rows // per_window
    order = np.argsort(windows.astype(np.min_scalar_type(len(array) // per_window)), kind="stable")  # a radix sort
    for part in np.split(order, np.flatnonzero(np.diff(windows[order])) + 1):
        yield part
        release(array)
