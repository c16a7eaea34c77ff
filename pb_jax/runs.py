"""The run folder: settings, checkpoints and metrics. The only module that touches Orbax."""

import json
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from orbax.checkpoint import v1 as ocp

from pb_jax.config import Settings, from_config, given
from pb_jax.data.classes import ClassTable
from pb_jax.data.likeness import Profile
from pb_jax.data.scene import read_versioned
from pb_jax.data.store import write_json
from pb_jax.devices import replicate
from pb_jax.errors import InputError
from pb_jax.io import atomic_path
from pb_jax.models.build import Variables
from pb_jax.runtime import Team

FORMAT = 1
MANIFEST = "run.json"
_LOCK = ".lock"
_KEPT_CHECKPOINTS = 3
# These change when a run reports and saves, not what it learns.
_FREE_ON_RESUME = (
    "train.checkpoint_every",
    "train.log_every",
    "train.validations",
    "train.validation_crops",
    "model.remat",
)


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
        self._checkpoints = self.path.resolve() / "checkpoints"  # Orbax wants absolute paths
        self._metrics = self.path / "metrics.jsonl"

    def exists(self) -> bool:
        return (self.path / MANIFEST).is_file()

    def _manifest(self) -> dict:
        if not self.exists():
            raise InputError(f"{self.path}: not a run folder (no {MANIFEST}); make one with pb-jax train")
        return read_versioned(self.path / MANIFEST, FORMAT)

    def settings(self) -> Settings:
        return from_config(self._manifest()["settings"])

    def steps(self) -> list[int]:
        """Those with a whole checkpoint, oldest first."""
        return sorted(int(path.name) for path in self._checkpoints.glob("*") if path.name.isdigit())

    def check_usable(self) -> None:
        """Refuses a path that holds anything but a run."""
        taken = self.path.is_file() or any(self.path.glob("[!.]*"))
        if taken and not self.exists():
            raise InputError(f"{self.path}: already exists and is not a run folder; choose another --out")

    @contextmanager
    def writing(self, settings: Settings, scene_keys: Sequence[str], profile: Profile | None = None) -> Iterator[None]:
        """Starts the run, or reopens it if settings and training data are the same. One writer at a time."""
        if Team.rank > 0:
            yield
            return
        self.check_usable()
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.path / _LOCK).acquire(timeout=0)
        except Timeout:
            raise InputError(f"{self.path}: another process is training into this folder") from None
        with lock:
            if steps := self.steps():
                names = [name for name in settings.flat() if name not in _FREE_ON_RESUME]
                differences = self.settings().differences(settings, names)
                if not differences and self._manifest()["scenes"] != list(scene_keys):
                    differences = "its training data differ"
                if differences:
                    raise InputError(f"{self.path}: holds another run ({differences}); choose another --out")
            manifest = {"format": FORMAT, "settings": settings.model_dump(), "scenes": scene_keys, "profile": profile}
            write_json(self.path / MANIFEST, manifest)
            self._forget_metrics_after(steps[-1] if steps else -1)
            yield

    def _forget_metrics_after(self, step: int) -> None:
        lines = self._metrics.read_text(encoding="utf-8").splitlines(True) if self._metrics.exists() else []
        kept = [line for line in lines if line.endswith("\n") and json.loads(line)["step"] <= step]
        with atomic_path(self._metrics) as partial:
            partial.write_text("".join(kept), encoding="utf-8")

    def log(self, record: dict[str, Any]) -> None:
        if Team.rank == 0:
            with self._metrics.open("a", encoding="utf-8") as stream:
                stream.write(json.dumps(record) + "\n")

    def save(self, step: int, parts: dict[str, Any]) -> None:
        """All processes call it together. Orbax writes under a temporary name; older checkpoints go only after."""
        ocp.save_checkpointables(self._checkpoints / str(step), parts)
        for old in self.steps()[:-_KEPT_CHECKPOINTS] if Team.rank == 0 else ():
            shutil.rmtree(self._checkpoints / str(old))

    def restore(self, parts: dict[str, Any]) -> dict[str, Any]:
        """The newest checkpoint's `parts`, each shaped like the example given for it."""
        if not (steps := self.steps()):
            raise InputError(f"{self.path}: has no checkpoint yet")
        path = self._checkpoints / str(steps[-1])
        try:
            return ocp.load_checkpointables(path, parts)
        except Exception as error:  # Orbax and TensorStore have no common error for damaged files
            raise InputError(f"{path}: damaged checkpoint; delete it to use the one before") from error

    def load(self) -> Run:
        settings = self.settings()
        variables = self.restore({"variables": None})["variables"]
        profile = self._manifest().get("profile")
        return Run(self.path, settings, replicate(variables, local=True), self.steps()[-1], profile)
