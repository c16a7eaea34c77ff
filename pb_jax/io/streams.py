"""Byte-level steps that the formats share."""

import os
from pathlib import Path
from typing import BinaryIO

from pb_jax.errors import InputError

BLOCK_BYTES = 1 << 24
LONGEST_LINE = 1 << 20  # bytes, so that a file without line ends is not read whole


def open_input(path: Path) -> BinaryIO:
    try:
        if path.stat().st_size == 0:
            raise InputError(f"{path}: the file is empty")
        return path.open("rb")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error


def size_of(stream: BinaryIO) -> int:
    return os.fstat(stream.fileno()).st_size


def cut_off(stream: BinaryIO, detail: str) -> InputError:
    return InputError(f"{stream.name}: the file is cut off or damaged: {detail}")


def wrong_count(stream: BinaryIO, claimed: int, held: int | str, what: str = "points") -> InputError:
    return cut_off(stream, f"its header promises {claimed} {what}, but it holds {held}")


def read_at(stream: BinaryIO, start: int, size: int, what: str) -> bytes:
    """Exactly `size` bytes. The check comes first, so that a wild size allocates nothing."""
    if not 0 <= start <= start + size <= size_of(stream):
        raise cut_off(stream, f"it ends inside its {what}")
    stream.seek(start)
    return stream.read(size)


def copy_bytes(source: BinaryIO, target: BinaryIO, start: int, stop: int) -> None:
    for at in range(start, stop, BLOCK_BYTES):
        target.write(read_at(source, at, min(BLOCK_BYTES, stop - at), "data"))
