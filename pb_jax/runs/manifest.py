"""What a stored model says of itself, and so which calls may load or resume it."""

from pathlib import Path
from typing import Any

import pydantic

from pb_jax.airborne import presets
from pb_jax.config import Draft, Settings, extras
from pb_jax.config.draft import differences
from pb_jax.config.settings import flattened
from pb_jax.config.stored import RETIRED, reading, stored_settings
from pb_jax.errors import InputError
from pb_jax.models import choice
from pb_jax.models.experiment import Custom, Experiment
from pb_jax.runs.profile import Profile
from pb_jax.weights import located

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
        """Return whether `path` names that run, as it was written then or once resolved."""
        return str(path) == self.given or str(located(path).resolve()) == self.resolved


class Manifest(pydantic.BaseModel, frozen=True):
    """The description of a model that is stored beside its weights."""

    settings: Settings
    stated: list[str] = []  # the settings that the user gave; the others are defaults, derived or taken over
    scenes: list[str] = []  # the identities of the training scenes
    custom: dict[str, list[str]] = {}  # the names of the user's own features, losses and augmentations
    profile: Profile | None = None  # of the training data
    origin: Origin | None = None
    retired: list[str] = pydantic.Field(default=[], exclude=True)  # augmentations of its release that this one lacks

    @classmethod
    def parse(cls, content: dict[str, Any], path: Path) -> "Manifest":
        """Check what the file at `path` holds, and bring the settings of an earlier release up to date."""
        draft = stored_settings(content.get("settings"), path)
        retired = [name for name in RETIRED if flattened(content["settings"]).get(name)]
        with reading(path):
            # Release 0.1.0 stored the settings of all backbones.
            name, others = draft.provisional.model.backbone, choice.builtin_setting_names()
            if ":" not in name:
                own = choice.setting_types(choice.find_backbone(name))
                draft = extras.validated(draft.updated(dict.fromkeys(others - own.keys())), own | presets.SETTINGS)
            try:
                return cls.model_validate(content | {"settings": draft.resolved(), "retired": retired})
            except pydantic.ValidationError as error:
                raise InputError(f"{error.errors()[0]['loc'][0]}: {error.errors()[0]['msg'].lower()}") from None

    def experiment(self, custom: Custom, path: Path) -> Experiment:
        """Join the settings with the user's own code, which a model never imports by itself."""
        name = self.settings.model.backbone
        if custom.backbone is None and ":" in name:
            raise InputError(
                f"{path}: was trained with the backbone {name}, and a run never imports code by itself; "
                f"pass --backbone {name}, or in Python backbone={name.partition(':')[2]}"
            )
        if custom.backbone and not choice.same_name(name, choice.name_of(custom.backbone)):
            raise InputError(f"{path}: was trained with the backbone {name}, not {choice.name_of(custom.backbone)}")
        if (needed := self.custom.get("features", [])) != custom.names().get("features", []):
            raise InputError(
                f"{path}: was trained with {', '.join(needed) or 'no feature'} of your own; "
                "pass the same features={...} to pb_jax.load as to pb_jax.train"
            )
        return Experiment(self.settings, custom)

    def differences(self, asked: Draft, stated: list[str], custom: Custom, init_from: Path | None) -> str:
        """Say how a call differs from the one that began this run. Empty if it is the same.

        A setting that neither states does not count, so a later release's other defaults leave a run alone.
        """
        if self.origin and not (init_from and self.origin.is_at(init_from)):
            return f"it began with --init-from {self.origin.given}"
        if init_from and not self.origin:
            return "it began without --init-from"
        ours, theirs = self.settings.flat(), asked.flat()
        if choice.same_name(ours["model.backbone"], theirs["model.backbone"]):
            theirs["model.backbone"] = ours["model.backbone"]
        compared = {*self.stated, *stated} - {*_FREE_ON_RESUME}
        return differences(self.custom, custom.names(), self.custom | custom.names()) or differences(
            ours, theirs, [name for name in ours if name in compared] + sorted(theirs.keys() - ours.keys() & compared)
        )

    def resumed_settings(self, asked: Draft) -> Settings:
        """Return the run's settings, with those that may change on resuming taken from `asked`."""
        return self.settings.updated({name: value for name, value in asked.flat().items() if name in _FREE_ON_RESUME})

    def conflicts(self, other: "Manifest") -> str:
        """Say why `other` cannot go on from this run's checkpoints. Empty if it can."""
        ours, theirs = self.settings.flat(), other.settings.flat()
        found = differences(ours, theirs, [name for name in ours | theirs if name not in _FREE_ON_RESUME])
        return found or "its training data differ" * (self.scenes != other.scenes)
