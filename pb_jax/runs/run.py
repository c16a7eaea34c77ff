"""A trained model in memory."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np

from pb_jax.config import ClassTable, Settings
from pb_jax.models.experiment import Experiment, Variables
from pb_jax.runs.profile import Profile


@dataclass(frozen=True)
class Run:
    """A trained model, with all that prediction needs. `train`, `load` and `Batches.as_run` return one.

    Example:
        run = pb_jax.load("runs/mine")
        print(run.classes.names, run.settings.data.grid, run.step)
    """

    folder: Path  # where it came from: a run folder, or an exported file
    experiment: Experiment
    variables: Variables
    step: int
    profile: Profile | None = None  # of the training data
    progress: float = 1.0  # the share of its schedule that it has been through
    temperature: float = 1.0  # calibrates its confidence; fitted when these weights were validated

    @property
    def settings(self) -> Settings:
        """The settings that it was trained with."""
        return self.experiment.settings

    @property
    def classes(self) -> ClassTable:
        """The names and codes of its classes."""
        return self.settings.data.classes

    def __repr__(self) -> str:
        return f"Run({str(self.folder)!r}, step={self.step})"


def checksum(tree: Any) -> bytes:
    """Return the SHA-256 digest of the arrays in a pytree."""
    digest = hashlib.sha256()
    for leaf in jax.tree.leaves(tree):
        digest.update(np.asarray(leaf).tobytes())
    return digest.digest()
