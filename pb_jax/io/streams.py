"""Byte-level steps that the formats share."""

import os
from pathlib import Path
from typing import BinaryIO

from pb_jax.errors import InputError

BLOCK_BYTES = 1 << 24
LONGEST_LINE = 1 << 20  # bytes, so that a file without line ends is not read whole


def open_input(path: Path) -> BinaryIO:
    """Open a file for reading, or raise `InputError` if it is missing, unreadable or empty."""
    try:
        if path.stat().st_size == 0:
            raise InputError(f"{path}: the file is empty")
        return path.open("rb")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error


def size_of(stream: BinaryIO) -> int:
    """Return the size of an open file in bytes."""
    return os.fstat(stream.fileno()).st_size


def cut_off(stream: BinaryIO, detail: str) -> InputError:
    """Return the error for a damaged file."""
    return InputError(f"{stream.name}: the file is cut off or damaged: {detail}")


def wrong_count(stream: BinaryIO, claimed: int, held: int | str, what: str = "points") -> InputError:
    """Return the error for a header whose count is not what the file holds."""
    return cut_off(stream, f"its header promises {claimed} {what}, but it holds {held}")


def read_at(stream: BinaryIO, start: int, size: int, what: str) -> bytes:
    """Return exactly `size` bytes. The check comes first, so that a wild size allocates nothing."""
    if not 0 <= start <= start + size <= size_of(stream):
        raise cut_off(stream, f"it ends inside its {what}")
    stream.seek(start)
    return stream.read(size)


def copy_bytes(source: BinaryIO, target: BinaryIO, start: int, stop: int) -> None:
    """Copy a range of bytes in blocks."""
    for at in range(start, stop, BLOCK_BYTES):
        target.write(read_at(source, at, min(BLOCK_BYTES, stop - at), "data"))
