"""Keeps the cache of scenes within its size, without deleting a scene that any process uses."""

import os
import shutil
import threading
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from pb_jax.errors import InputError
from pb_jax.system.scratch import lasting_scratch_folder

_DEFAULT_GB = 20.0


class SceneCache:
    """One process's use of the cache under `root`. The scenes that it has pinned stay as long as it lives."""

    def __init__(self, root: Path) -> None:
        self._root, self._limit = root, _size_limit()
        self._folder = lasting_scratch_folder(root, self)
        mode = root.stat().st_mode  # whoever shares the cache must be able to read the list, and to take the lock
        self._folder.parent.chmod(mode)
        self._threads, self._processes = threading.Lock(), FileLock(root / ".lock", mode=mode & 0o666)

    def pin(self, key: str) -> None:
        """Keep every process from deleting the scene with this key, and note that it was used just now."""
        with self._threads, self._processes, (self._folder / "pinned").open("a") as stream:
            stream.write(f"{key}\n")
        with suppress(FileNotFoundError, PermissionError):  # not written yet, or another user's
            os.utime(self._root / key)

    def prune(self) -> None:
        """Delete the scenes that no process has pinned, longest unused first, until the rest of them fit the limit."""
        with self._threads, self._processes:
            pinned, room = set(), self._limit
            for path in self._root.glob(".scratch-*/*/pinned"):
                with suppress(FileNotFoundError):
                    pinned.update(path.read_text().split())
            for lock in self._root.glob("[!.]*.lock"):  # of scenes that were never finished
                if lock.stem not in pinned:
                    lock.unlink(missing_ok=True)
            idle = [path.parent for path in self._root.glob("*/scene.json") if path.parent.name not in pinned]
            for folder in sorted(idle, key=lambda folder: -folder.stat().st_mtime):
                room -= sum(path.stat().st_size for path in folder.iterdir())
                if room < 0:  # moved first, so that no half-deleted scene is ever found under its key
                    with suppress(PermissionError):  # another user's
                        folder.rename(self._folder / f"pruned-{folder.name}")
        for folder in self._folder.glob("pruned-*"):
            shutil.rmtree(folder, ignore_errors=True)


def _size_limit() -> float:
    """Return how many bytes of unpinned scenes are kept."""
    text = os.environ.get("PB_JAX_CACHE_GB") or str(_DEFAULT_GB)
    with suppress(ValueError):
        if float(text) >= 0:
            return float(text) * 1e9
    raise InputError(f"PB_JAX_CACHE_GB must be a number of gigabytes, 0 or more, not {text!r}")
