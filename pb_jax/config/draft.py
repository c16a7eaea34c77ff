"""Settings on their way from what the user stated to the complete `Settings` of a run."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from pb_jax.config.defaults import DEFAULTS
from pb_jax.config.settings import Settings
from pb_jax.errors import InputError


@dataclass(frozen=True)
class Draft:
    """Checked settings, of which some are still unset because they are derived from the data."""

    provisional: Settings = field(default_factory=Settings)  # with stand-ins for the unset ones
    unset: frozenset[str] = frozenset()

    @classmethod
    def of(cls, changes: Mapping[str, Any] | None = None) -> "Draft":
        """Return the defaults with `changes`."""
        return cls().updated(DEFAULTS | dict(changes or {}))

    def flat(self) -> dict[str, Any]:
        """Return every setting under a name such as "model.levels", with `None` for the unset ones."""
        return self.provisional.flat() | dict.fromkeys(self.unset)

    def tree(self) -> dict[str, dict[str, Any]]:
        """Return `flat` as {section: {key: value}}."""
        tree: dict[str, dict[str, Any]] = {}
        for name, value in self.flat().items():
            section, _, key = name.partition(".")
            tree.setdefault(section, {})[key] = value
        return tree

    def updated(self, changes: Mapping[str, Any]) -> "Draft":
        """Return a checked copy with `changes`. `None` unsets a derived setting, and resets any other."""
        cleared = {name for name, value in changes.items() if value is None and DEFAULTS.get(name, 0) is None}
        return Draft(self.provisional.updated(changes), self.unset - changes.keys() | cleared)

    def filled(self, values: Mapping[str, Any]) -> "Draft":
        """Return a copy with unset settings filled from `values`."""
        own = self.flat()
        return self.updated({name: value for name, value in values.items() if own.get(name) is None})

    def filled_from_others(self) -> "Draft":
        """Return a copy with those settings filled that follow from other settings, and not from the data."""
        own = self.provisional
        return self.filled(
            {
                "data.holdout": (),
                "data.channels": (),
                "batch.packs": own.batch.accumulate,
                "batch.reuse": 1,
                "batch.crops": max(own.batch.capacities, default=0) / own.crop.max_points or None,
                # The paper has 0.125 m at a 5 cm grid. Raw points lie among cells that are half as far apart.
                "model.r": round((1.0 if own.model.raw_points else 2.5) * own.data.grid, 9),
                "optimizer.name": "muon" if own.model.backbone == DEFAULTS["model.backbone"] else "adamw",
                "retro.height": own.model.levels,
                "predict.max_points": own.crop.max_points,
            }
        )

    def resolved(self) -> Settings:
        """Return the complete settings. All that the data decide must have been filled in."""
        draft, own = self.filled_from_others(), self.provisional
        if draft.unset:
            raise InputError(f"the setting {min(draft.unset)} has no value")
        if len(own.loss.class_weights) != len(own.data.classes):
            raise InputError(f"loss.class_weights needs one value for each of the {len(own.data.classes)} classes")
        return draft.provisional


def differences(ours: Mapping[str, Any], theirs: Mapping[str, Any], names: Iterable[str]) -> str:
    """Say in words which of the settings `names` differ between two flat mappings. Empty if none does."""
    pairs = {name: (ours.get(name), theirs.get(name)) for name in names}
    return "; ".join(f"{name} is {one!r}, not {other!r}" for name, (one, other) in pairs.items() if one != other)
