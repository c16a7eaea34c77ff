"""Works out the settings of a call from its arguments and its data."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from pb_jax.airborne.presets import suited_to
from pb_jax.api.inputs import Classes, Config
from pb_jax.config import Settings, given
from pb_jax.config.files import from_config, load_config
from pb_jax.io import Source
from pb_jax.scenes.classes import ClassTable, class_entries
from pb_jax.scenes.measure import proposed_classes, proposed_settings, survey
from pb_jax.system.parallel import ordered_map
from pb_jax.system.status import tracked


def requested_settings(
    config: Config, classes: Classes, overrides: Mapping[str, Any] | None, base: Settings | None = None
) -> Settings:
    """The config, or else `base` or the defaults, with the user's changes."""
    settings = base or Settings()
    if config is not None:
        settings = from_config(config if isinstance(config, ConfigDict) else load_config(Path(config)))
    changes = dict(overrides or {})
    if classes:
        changes["data.classes"] = class_entries(classes) if isinstance(classes, Mapping) else tuple(classes)
    settings = settings.updated(changes)
    if settings.data.classes is None:
        return settings
    table = ClassTable.parse(settings.data.classes)  # one spelling, so that equal tables compare equal
    return settings.updated({"data.classes": class_entries(dict(zip(table.names, table.codes, strict=True)))})


def derived_from_clouds(settings: Settings, training: Sequence[Source], others: Sequence[Source] = ()) -> Settings:
    """Fills in the classes, grid, features and what follows. `others` only rule out features that they lack."""
    data = settings.data
    if None in (data.classes, data.grid, data.features):
        sources = [*training, *others]
        surveys = list(tracked("Measuring", ordered_map(survey, sources), len(sources)))
        own = surveys[: len(training)]
        values = proposed_settings(own) | {"data.features": proposed_settings(surveys)["data.features"]}
        settings = settings.filled(values | {"data.classes": data.classes or proposed_classes(own)})
    return settings.filled(suited_to(given(settings.data.grid)))
