"""Writes that either finish or leave nothing behind."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def atomic_path(target: Path) -> Iterator[Path]:
    """Yields a scratch path, to be made a file or a folder, that becomes `target` if the block succeeds."""
    target.parent.mkdir(parents=True, exist_ok=True)
    # Beside the target, because a rename is atomic only within one file system.
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=target.parent) as scratch:
        path = Path(scratch) / target.name
        yield path
        if path.is_file():
            with path.open("rb+") as stream:
                os.fsync(stream.fileno())
        path.replace(target)
