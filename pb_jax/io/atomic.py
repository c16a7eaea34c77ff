"""Writes that either finish or leave nothing behind."""

import errno
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from pb_jax.errors import InputError
from pb_jax.system.scratch import scratch_folder

_ABANDONED_SECONDS = 24 * 3600  # a write that has not moved on for so long is dead, on whichever machine
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_NEARLY_FULL = 1 << 16  # bytes


class NoRoom(InputError, OSError):
    """The disk, a quota or a limit on file size stopped a write."""


@contextmanager
def atomic_path(target: Path) -> Iterator[Path]:
    """Yield a scratch path, to be made a file or a folder, that becomes `target` if the block succeeds."""
    with ExitStack() as stack:  # outermost, so that a failure is judged before its files are removed
        try:
            # Beside the target, because a rename is atomic only within one file system.
            path = stack.enter_context(scratch_folder(target.parent, "partial", _ABANDONED_SECONDS)) / target.name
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


def write_json(path: Path, content: dict) -> None:
    """Write `content` to `path` as JSON, either completely or not at all."""
    with atomic_path(path) as partial:
        partial.write_text(json.dumps(content, indent=1) + "\n", encoding="utf-8")
