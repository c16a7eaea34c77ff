"""Folders that processes share: which part of one is in use, and which was left by a killed process."""

import shutil
import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout


class Claim:
    """A process's own folder under `root`, for its unfinished work and the list of the scenes that it uses.

    The system frees the folder's lock however the process ends, which is how others know it for a leftover.
    """

    def __init__(self, root: Path) -> None:
        root.mkdir(parents=True, exist_ok=True)
        self.root, self._threads = root, threading.Lock()
        with self._alone():
            self.folder = Path(tempfile.mkdtemp(prefix=".claim-", dir=root))
            self.folder.chmod(root.stat().st_mode)  # whoever shares the root must be able to read the list
            lock = FileLock(self.folder / "lock", thread_local=False)
            lock.acquire()
            self.release = weakref.finalize(self, self._remove, self.folder, lock)
            leftovers = [folder for folder in root.glob(".claim-*") if self._is_abandoned(folder)]
        for folder in leftovers:
            shutil.rmtree(folder, ignore_errors=True)

    @contextmanager
    def _alone(self) -> Iterator[None]:
        """While no other claim under the root is made, extended or examined."""
        with self._threads, FileLock(self.root / ".claims.lock"):
            yield

    @staticmethod
    def _remove(folder: Path, lock: FileLock) -> None:
        lock.release()
        shutil.rmtree(folder, ignore_errors=True)

    def _is_abandoned(self, folder: Path) -> bool:
        with suppress(Timeout, OSError), FileLock(folder / "lock", timeout=0):
            return folder != self.folder
        return False

    def use(self, key: str) -> None:
        """From now on, no process prunes this scene."""
        with self._alone(), (self.folder / "keys").open("a") as stream:
            stream.write(f"{key}\n")

    def prune(self, limit: float) -> None:
        """Deletes the scenes that no claim lists, longest unused first, until `limit` bytes of them are left."""
        with self._alone():
            used = set()
            for folder in self.root.glob(".claim-*"):
                with suppress(FileNotFoundError):
                    used.update((folder / "keys").read_text().split())
            for lock in self.root.glob("[!.]*.lock"):  # of scenes that were never finished
                if lock.stem not in used:
                    lock.unlink(missing_ok=True)
            idle = [path.parent for path in self.root.glob("*/scene.json") if path.parent.name not in used]
            for folder in sorted(idle, key=lambda folder: -folder.stat().st_mtime):
                limit -= sum(path.stat().st_size for path in folder.iterdir())
                if limit < 0:  # moved first, so that no half-deleted scene is ever found under its key
                    with suppress(PermissionError):  # another user's
                        folder.rename(self.folder / f"pruned-{folder.name}")
        for folder in self.folder.glob("pruned-*"):
            shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def scratch_folder(root: Path) -> Iterator[Path]:
    """An empty folder under `root` that goes at the end of the block or, after a kill, when the next one is made."""
    claim = Claim(root)
    try:
        (claim.folder / "scratch").mkdir()
        yield claim.folder / "scratch"
    finally:
        claim.release()
