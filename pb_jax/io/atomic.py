"""Writes that either finish or leave nothing behind."""

import errno
import json
import os
import platform
import re
import shutil
import tempfile
import time
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from pb_jax.errors import InputError

_SCRATCH = re.compile(r"\.partial-([0-9a-f]{8})-\w+")  # with the machine that made it
_LOCK = ".lock"
_ABANDONED_SECONDS = 24 * 3600
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_NEARLY_FULL = 1 << 16  # bytes


class NoRoom(InputError, OSError):
    """The disk, a quota or a limit on file size stopped a write."""


@contextmanager
def atomic_path(target: Path) -> Iterator[Path]:
    """Yields a scratch path, to be made a file or a folder, that becomes `target` if the block succeeds."""
    with ExitStack() as stack:  # outermost, so that a failure is judged before its files are removed
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            _clear_leftovers(target.parent)
            # Beside the target, because a rename is atomic only within one file system.
            scratch = Path(tempfile.mkdtemp(prefix=f".partial-{_machine()}-", dir=target.parent))
            stack.callback(shutil.rmtree, scratch, ignore_errors=True)
            with suppress(OSError, NotImplementedError):  # where nobody can lock, nobody clears either
                stack.enter_context(_locked(scratch))
            path = scratch / target.name
            yield path
            if path.is_file():
                with path.open("rb+") as stream:
                    os.fsync(stream.fileno())
            path.replace(target)
        except OSError as error:
            if isinstance(error, NoRoom) or not _lacks_room(error, target.parent):
                raise
            cause = error.strerror or os.strerror(errno.ENOSPC)
            raise NoRoom(f"{target}: cannot be written: {cause}; anything there before is unchanged") from error


def _lacks_room(error: OSError, folder: Path) -> bool:
    # NumPy reports a short write without an error number.
    return error.errno in _NO_ROOM or (error.errno is None and shutil.disk_usage(folder).free < _NEARLY_FULL)


def _machine() -> str:
    return f"{zlib.crc32(platform.node().encode()):08x}"


@contextmanager
def _locked(scratch: Path) -> Iterator[None]:
    """The system frees the lock when its holder dies, however that happens."""
    from filelock import FileLock

    with FileLock(scratch / _LOCK, timeout=0):
        yield


def _clear_leftovers(folder: Path) -> None:
    """Removes the scratch folders of writers that were killed."""
    for scratch in folder.glob(".partial-*"):
        with suppress(OSError, NotImplementedError):  # in use, gone already, or another user's
            if (match := _SCRATCH.fullmatch(scratch.name)) is None or scratch.is_symlink():
                continue
            # A writer locks before it writes. Another machine's lock may not show here, so there only age counts.
            begun = match[1] == _machine() and any(each.name != _LOCK for each in scratch.iterdir())
            touched = max(each.stat().st_mtime for each in [scratch, *scratch.rglob("*")])
            if begun or time.time() - touched > _ABANDONED_SECONDS:
                with _locked(scratch):
                    pass
                shutil.rmtree(scratch)


def write_json(path: Path, content: dict) -> None:
    with atomic_path(path) as partial:
        partial.write_text(json.dumps(content, indent=1) + "\n", encoding="utf-8")
