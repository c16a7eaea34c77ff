"""run.json: what a run is, and so which commands resume it."""

from pathlib import Path
from typing import Any

import pydantic

from pb_jax.config import Settings
from pb_jax.config.stored import stored_settings
from pb_jax.data.profile import Profile
from pb_jax.errors import InputError
from pb_jax.io import write_json
from pb_jax.scenes.scene import read_versioned

FORMAT = 1
# These change what a run reports and when it saves, not what it learns.
_FREE_ON_RESUME = (
    "train.checkpoint_every",
    "train.log_every",
    "train.validations",
    "train.validation_crops",
    "data.score_absent",
    "model.remat",
)


class Origin(pydantic.BaseModel, frozen=True):
    """The run whose weights this one started from. Resuming needs nothing more of it."""

    given: str  # its path as the user wrote it
    resolved: str
    step: int
    settings: dict[str, Any]  # those that were taken over

    def is_at(self, path: Path) -> bool:
        return str(path) == self.given or str(path.resolve()) == self.resolved


class Manifest(pydantic.BaseModel, frozen=True):
    settings: Settings
    stated: list[str] = []  # the settings that the user gave; the others are defaults, derived or taken over
    scenes: list[str]  # the keys of the training scenes
    profile: Profile | None = None  # of the training data
    origin: Origin | None = None

    @classmethod
    def read(cls, path: Path) -> "Manifest":
        content = read_versioned(path, FORMAT)
        try:
            return cls.model_validate(content | {"settings": stored_settings(content.get("settings"), path)})
        except pydantic.ValidationError as error:
            first = error.errors()[0]
            raise InputError(f"{path}: damaged ({first['loc'][0]}: {first['msg'].lower()})") from None

    def write(self, path: Path) -> None:
        write_json(path, {"format": FORMAT} | self.model_dump())

    def differences(self, asked: Settings, stated: list[str], init_from: Path | None) -> str:
        """How a command differs from the one that began this run, in words; empty if it is the same.

        A setting that neither states does not count, so a later release's other defaults leave a run alone.
        """
        if self.origin and not (init_from and self.origin.is_at(init_from)):
            return f"it began with --init-from {self.origin.given}"
        if init_from and not self.origin:
            return "it began without --init-from"
        compared = {*self.stated, *stated} - {*_FREE_ON_RESUME}
        return self.settings.differences(asked, [name for name in asked.flat() if name in compared])

    def resumed_settings(self, asked: Settings) -> Settings:
        return self.settings.updated({name: asked.flat()[name] for name in _FREE_ON_RESUME})

    def conflicts(self, other: "Manifest") -> str:
        """Why `other` cannot go on from this run's checkpoints; empty if it can."""
        init_from = Path(other.origin.given) if other.origin else None
        differences = self.differences(other.settings, list(other.settings.flat()), init_from)
        return differences or "its training data differ" * (self.scenes != other.scenes)
