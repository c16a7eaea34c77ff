"""A run folder as a whole: loading its model, and writing to it, one writer at a time."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from pb_jax.config import Settings, given
from pb_jax.data.profile import Profile
from pb_jax.errors import InputError
from pb_jax.models.build import Variables
from pb_jax.runs.checkpoints import Checkpoints
from pb_jax.runs.manifest import Manifest
from pb_jax.runs.metrics import Metrics
from pb_jax.scenes.classes import ClassTable
from pb_jax.system.devices import replicate
from pb_jax.system.parallel import ProcessGroup
from pb_jax.system.scratch import clear_leftovers

MANIFEST = "run.json"
_LOCK = ".lock"


@dataclass(frozen=True)
class Run:
    """A trained model, with all that prediction needs."""

    folder: Path
    settings: Settings
    variables: Variables
    step: int
    profile: Profile | None = None  # of the training data

    @property
    def classes(self) -> ClassTable:
        return ClassTable.parse(given(self.settings.data.classes))

    def __repr__(self) -> str:
        return f"Run({str(self.folder)!r}, step={self.step})"


class RunFolder:
    def __init__(self, path: Path | str) -> None:
        self.path = Path(path)
        self.checkpoints = Checkpoints(self.path / "checkpoints")
        self.metrics = Metrics(self.path / "metrics.jsonl")

    def exists(self) -> bool:
        return (self.path / MANIFEST).is_file()

    def manifest(self) -> Manifest:
        if not self.exists():
            raise InputError(f"{self.path}: not a run folder (no {MANIFEST}); make one with pb-jax train")
        return Manifest.read(self.path / MANIFEST)

    def settings(self) -> Settings:
        return self.manifest().settings

    def steps(self) -> list[int]:
        return self.checkpoints.steps()

    def load(self) -> Run:
        manifest = self.manifest()
        if not (steps := self.steps()):
            raise InputError(f"{self.path}: has no checkpoint yet")
        variables = self.checkpoints.restore(steps[-1], {"variables": None})["variables"]
        return Run(self.path, manifest.settings, replicate(variables, local=True), steps[-1], manifest.profile)

    def to_resume(self) -> Manifest | None:
        """The run here, if it has come as far as a checkpoint. Refuses a path that holds anything but a run."""
        taken = self.path.is_file() or any(self.path.glob("[!.]*"))
        if taken and not self.exists():
            raise InputError(f"{self.path}: already exists and is not a run folder; choose another --out")
        return self.manifest() if self.steps() else None

    def refuse(self, differences: str) -> None:
        if differences:
            raise InputError(f"{self.path}: holds another run ({differences}); choose another --out")

    @contextmanager
    def writing(self, manifest: Manifest) -> Iterator[None]:
        """Starts the run, or reopens it if settings and training data are the same."""
        if ProcessGroup.rank > 0:
            self._check_same(manifest)
            yield
            return
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.path / _LOCK).acquire(timeout=0)
        except Timeout:
            raise InputError(f"{self.path}: another process is training into this folder") from None
        with lock, self._full_disk_advice():
            self._check_same(manifest)
            self.checkpoints.tidy()
            clear_leftovers(self.path, "partial", max_age=0)  # the run's lock shows that no machine writes here
            manifest.write(self.path / MANIFEST)
            with self.metrics.continuing(max(self.steps(), default=-1)):
                yield

    def _check_same(self, manifest: Manifest) -> None:
        if earlier := self.to_resume():
            self.refuse(earlier.conflicts(manifest))

    @contextmanager
    def _full_disk_advice(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            raise InputError(
                f"{error.filename or self.path}: {error.strerror}; earlier checkpoints are kept. "
                "Once the disk has room, the same command resumes"
            ) from error
