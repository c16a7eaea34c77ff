"""Temporary folders that are removed even if their process is killed: by the next one that is made beside them."""

import math
import platform
import re
import shutil
import tempfile
import time
import weakref
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

_LOCK = ".lock"


@contextmanager
def scratch_folder(parent: Path, kind: str = "scratch", max_age: float = math.inf) -> Iterator[Path]:
    """Yield a new, empty folder under `parent`, and remove it at the end of the block.

    Leftovers of the same `kind` are cleared first; see `clear_leftovers` for `max_age`.
    """
    from filelock import FileLock  # slow to import

    parent.mkdir(parents=True, exist_ok=True)
    clear_leftovers(parent, kind, max_age)
    folder = Path(tempfile.mkdtemp(prefix=f".{kind}-{_machine()}-", dir=parent))
    with ExitStack() as stack:
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        # The system frees a lock however its process ends. Where nobody can lock, nobody clears either.
        with suppress(OSError, NotImplementedError):
            stack.enter_context(FileLock(folder / _LOCK, thread_local=False))
        (folder / "files").mkdir()
        yield folder / "files"


def lasting_scratch_folder(parent: Path, owner: object) -> Path:
    """Return a `scratch_folder` that lasts until `owner` is freed or the process ends."""
    stack = ExitStack()
    weakref.finalize(owner, stack.close)
    return stack.enter_context(scratch_folder(parent))


def clear_leftovers(parent: Path, kind: str, max_age: float) -> None:
    """Remove the scratch folders of one `kind` that killed processes left under `parent`.

    Another machine's lock may not show here, so its folders go only once unchanged for `max_age` seconds.
    """
    from filelock import FileLock

    for folder in parent.glob(f".{kind}-*"):
        with suppress(OSError, NotImplementedError):  # in use, gone already, or another user's
            if (match := re.fullmatch(rf"\.{kind}-([0-9a-f]{{8}})-\w+", folder.name)) is None or folder.is_symlink():
                continue
            # A process locks its folder before it puts anything else there.
            was_locked = match[1] == _machine() and any(path.name != _LOCK for path in folder.iterdir())
            if was_locked or all(time.time() - p.stat().st_mtime >= max_age for p in [folder, *folder.rglob("*")]):
                with FileLock(folder / _LOCK, timeout=0):  # raises if it is in use
                    pass
                shutil.rmtree(folder)


def _machine() -> str:
    return f"{zlib.crc32(platform.node().encode()):08x}"
