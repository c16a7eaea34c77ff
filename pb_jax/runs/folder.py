"""A run folder as a whole: loading its model, and writing to it, one writer at a time."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from pb_jax.config import Settings
from pb_jax.errors import InputError
from pb_jax.io import write_json
from pb_jax.models.experiment import NO_CUSTOM, Custom
from pb_jax.runs.checkpoints import Checkpoints
from pb_jax.runs.manifest import Manifest
from pb_jax.runs.metrics import Metrics
from pb_jax.runs.run import Run
from pb_jax.scenes.scene import read_versioned
from pb_jax.system.devices import replicate
from pb_jax.system.parallel import ProcessGroup
from pb_jax.system.scratch import clear_leftovers

FORMAT = 1
MANIFEST = "run.json"
_LOCK = ".lock"


class RunFolder:
    """The folder that `train` writes: a manifest, checkpoints and metrics."""

    def __init__(self, path: Path | str) -> None:
        self.path = Path(path)
        self.checkpoints = Checkpoints(self.path / "checkpoints")
        self.metrics = Metrics(self.path / "metrics.jsonl")

    def exists(self) -> bool:
        """Return whether a run has been started here."""
        return (self.path / MANIFEST).is_file()

    def manifest(self) -> Manifest:
        """Read the run's description."""
        if not self.exists():
            raise InputError(f"{self.path}: not a run folder (no {MANIFEST}); make one with pb-jax train")
        return Manifest.parse(read_versioned(self.path / MANIFEST, FORMAT), self.path / MANIFEST)

    def settings(self) -> Settings:
        """Read the run's settings."""
        return self.manifest().settings

    def steps(self) -> list[int]:
        """List the steps that have a checkpoint, oldest first."""
        return self.checkpoints.steps()

    def load(self, custom: Custom = NO_CUSTOM) -> Run:
        """Read the newest checkpoint."""
        manifest = self.manifest()
        experiment = manifest.experiment(custom, self.path)
        if not (steps := self.steps()):
            raise InputError(f"{self.path}: has no checkpoint yet")
        parts = self.checkpoints.restore(steps[-1], {"variables": None, "clock": None})
        variables, progress = replicate(parts["variables"], local=True), float(parts["clock"]["progress"])
        fitted = {one["step"]: one["val_temperature"] for one in self.metrics.records() if "val_temperature" in one}
        return Run(self.path, experiment, variables, steps[-1], manifest.profile, progress, fitted.get(steps[-1], 1.0))

    def to_resume(self) -> Manifest | None:
        """Return the manifest if the run has a checkpoint. Refuses a path that holds anything but a run."""
        taken = self.path.is_file() or any(self.path.glob("[!.]*"))
        if taken and not self.exists():
            raise InputError(f"{self.path}: already exists and is not a run folder; choose another --out")
        return self.manifest() if self.steps() else None

    def refuse(self, differences: str) -> None:
        """Raise if there are `differences` between this run and the one that was asked for."""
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
            write_json(self.path / MANIFEST, {"format": FORMAT} | manifest.model_dump())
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
