"""A run's last few checkpoints. The only module that touches Orbax.

A folder that is named by a step is always whole: it gets that name last, and loses it first.
"""

import json
import logging
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from pb_jax.errors import InputError
from pb_jax.runs.run import checksum
from pb_jax.system.parallel import ProcessGroup

_KEPT = 3
_CHECKED = ("variables", "optimizer")  # Orbax does not notice a hole in an array


class Checkpoints:
    """The folder that holds a run's checkpoints, each under its step."""

    def __init__(self, path: Path) -> None:
        self.path = path.resolve()  # Orbax wants absolute paths

    def steps(self) -> list[int]:
        """List the steps that have a whole checkpoint, oldest first."""
        return sorted(int(path.name) for path in self.path.glob("*") if path.name.isdecimal())

    def save(self, step: int, parts: dict[str, Any]) -> None:
        """Store `parts`, on all processes together. Older checkpoints go only once this one is whole."""
        sums = {name: np.frombuffer(checksum(parts[name]), np.uint8) for name in _CHECKED}
        try:
            with _quietly():
                _orbax().save_checkpointables(self.path / str(step), parts | {"checksums": sums})
        except Exception as error:  # TensorStore reports a full disk as a ValueError
            kept = f"step {steps[-1]} is kept" if (steps := self.steps()) else "there is no earlier one"
            raise InputError(
                f"{self.path}: cannot save the checkpoint of step {step} ({_cause(error)}); {kept}. "
                "Once the disk has room and can be written to, the same command resumes"
            ) from error
        finally:
            self.tidy()

    def tidy(self) -> None:
        """Deletes old checkpoints, and what a save or a deletion left unfinished. For the run's writer only."""
        if ProcessGroup.rank > 0:
            return
        for old in self.steps()[:-_KEPT]:
            (self.path / str(old)).rename(self.path / f"{old}.old")
        for leftover in (*self.path.glob("*.old"), *self.path.glob("*.orbax-checkpoint-tmp*")):
            shutil.rmtree(leftover, ignore_errors=True)

    def restore(self, step: int, parts: dict[str, Any]) -> dict[str, Any]:
        """Read the `parts` of a checkpoint, each shaped like the example given for it, or for `None` as stored."""
        path = self.path / str(step)
        parts = parts | ({"checksums": None} if (path / "checksums").exists() else {})  # release 0.1.0 stored none
        try:
            for name in parts:
                _check_self_contained(path / name)
            found = _orbax().load_checkpointables(path, parts)
            for name, stored in found.pop("checksums", {}).items():
                if name in found and checksum(found[name]) != np.asarray(stored).tobytes():
                    raise ValueError(f"the checksum of its {name} does not match")
            return found
        except Exception as error:  # Orbax and TensorStore have no common error for damaged files
            raise InputError(
                f"{path}: unreadable or damaged checkpoint ({_cause(error)}); "
                "if it is damaged, move it out of the run to use the one before"
            ) from error


def _orbax() -> ModuleType:
    """Import Orbax on first use. That takes a second, and an exported model does without it."""
    from orbax.checkpoint import v1

    return v1


def _check_self_contained(part: Path) -> None:
    """Orbax imports nothing that metadata names, and builds its store specs itself. But unless the arrays lie in
    one OCDBT database, it takes their names for paths, which could lead anywhere."""
    if json.loads((part / "_METADATA").read_bytes())["use_ocdbt"] is not True:
        raise ValueError("its arrays are not stored inside it")


@contextmanager
def _quietly() -> Iterator[None]:
    """Each of Orbax's threads logs a traceback of the error that the call then raises."""
    logger = logging.getLogger("absl")
    before, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = before


def _cause(error: Exception) -> str:
    """The last link of TensorStore's chain of causes. The first, for a full disk, is XLA's word for no memory."""
    text = getattr(error, "strerror", None) or re.split(r" \[[a-z_ ]+=", str(error))[0]
    return " ".join(text.rpartition(": ")[2].split()).rstrip("]")[:200]
