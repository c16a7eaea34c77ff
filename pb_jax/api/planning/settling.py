"""Works out the settings of a call: first from its arguments, and then from its clouds."""

import itertools
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from pb_jax.airborne import presets
from pb_jax.api.inputs import Classes, Config
from pb_jax.config import ClassTable, Draft
from pb_jax.config.classes import MAX_CLASSES
from pb_jax.config.defaults import DEFAULTS
from pb_jax.config.files import from_config, load_config
from pb_jax.data.builtin_features import FEATURES
from pb_jax.data.classes import class_entries
from pb_jax.data.features import Feature, FeatureSet, bare
from pb_jax.errors import InputError
from pb_jax.io import LABEL, Source
from pb_jax.io.fields import canonical
from pb_jax.scenes.measure import Measurement, measure
from pb_jax.system.parallel import ordered_map
from pb_jax.system.status import say, tracked

OwnFeatures = tuple[tuple[str, Feature], ...]

_FINEST_USEFUL_GRID = 0.04  # metres, for anything the size of a room; finer cells only shrink the context
_COARSEST_USEFUL_GRID = 0.75  # metres, unless the points themselves are further apart; a car must get a few cells


def class_table(classes: Classes) -> ClassTable | None:
    """Parse classes given as {name: codes} or as "name=code,code" entries."""
    if not classes:
        return None
    return ClassTable.parse(class_entries(classes) if isinstance(classes, Mapping) else classes)


def known_classes(draft: Draft) -> ClassTable | None:
    """Return the classes of `draft`, or `None` if the data are yet to decide them."""
    return None if "data.classes" in draft.unset else draft.provisional.data.classes


def requested(config: Config, classes: Classes = None, overrides: Mapping[str, Any] | None = None) -> Draft:
    """Return the config, or else the defaults, with the user's changes."""
    draft = (
        Draft.of()
        if config is None
        else from_config(config if isinstance(config, ConfigDict) else load_config(Path(config)))
    )
    return draft.updated({**(overrides or {}), **({"data.classes": class_table(classes)} if classes else {})})


def named_features(features: Mapping[str, Feature] | None) -> OwnFeatures:
    """Check the user's own features, and spell their names as settings do."""
    if wrong := [name for name, feature in (features or {}).items() if not isinstance(feature, Feature)]:
        raise InputError(f"the feature {wrong[0]!r} must be a pb_jax.Feature, as in Feature(1, function)")
    return tuple((name.lower(), feature) for name, feature in (features or {}).items())


def proposed_settings(clouds: Sequence[Measurement], raw_points: bool = True) -> dict[str, Any]:
    """Choose a preset, a grid, and the features that every one of `clouds` carries."""
    spacing = float(np.median([one.spacing for one in clouds]))
    size = float(np.median([np.ptp(one.bounds, axis=0).max() for one in clouds]))
    grid = max(1.25 * spacing, min(_FINEST_USEFUL_GRID, size / 100), 1e-3)
    if raw_points:  # guided propagation brings back what a coarser grid loses
        grid = max(grid, min(max(2 * grid, 3 * spacing * (grid > _FINEST_USEFUL_GRID)), _COARSEST_USEFUL_GRID))

    def carries(cloud: Measurement, fields: tuple[str, ...]) -> bool:
        return {*fields} <= {*cloud.fields} and not cloud.measured.isdisjoint(fields)

    sensed = [
        name for name in ("rgb", "intensity", "echoes") if all(carries(one, FEATURES[name].fields) for one in clouds)
    ]
    preset = presets.preset_for(clouds)
    heights = ("elevation", "climb") if preset == "airborne" else ("elevation",)
    return {
        "data.preset": preset,
        "data.grid": float(f"{grid:.2g}"),
        "data.features": (*heights, *sensed) if raw_points else ("one", "elevation", "shape", *sensed),
    }


def _proposed_classes(clouds: Sequence[Measurement]) -> tuple[str, ...]:
    """Each code present is a class."""
    for one in clouds:
        if LABEL not in one.fields:
            raise InputError(f"{one.name}: has no labels (no class field)")
    codes = sorted({code for one in clouds for code in one.code_counts if code >= 0})
    where = clouds[0].name + (f" and {len(clouds) - 1} more" if len(clouds) > 1 else "")
    if len(codes) < 2:
        raise InputError(f"{where}: has no labels to learn from (the only class codes are {codes})")
    if len(codes) > MAX_CLASSES:
        raise InputError(f"{where}: has {len(codes)} class codes, above the limit of {MAX_CLASSES}; use --class")
    return tuple(f"{code}={code}" for code in codes)


def settled_by_clouds(
    draft: Draft, training: Sequence[Source], others: Sequence[Source] = (), own: OwnFeatures = ()
) -> tuple[Draft, FeatureSet]:
    """Fill in the settings that preparation needs, and return them with the features.

    `others` only rule out features that they lack. `own` are the user's features.
    """
    if training and "data.channels" in draft.unset and "data.features" not in draft.unset:
        draft = _matched_to_fields(draft, training[0], dict(own))
    draft = draft.filled({"model.raw_points": _suits_raw_points(draft, own)})
    raw_points = draft.provisional.model.raw_points
    if training and draft.unset & {"data.preset", "data.classes", "data.grid", "data.features"}:
        sources = [*training, *others]
        clouds = list(tracked("Measuring", ordered_map(measure, sources), len(sources)))
        features = proposed_settings(clouds, raw_points)["data.features"] + tuple(dict(own))
        values = proposed_settings(clouds[: len(training)], raw_points) | {"data.features": features}
        draft = draft.filled(
            values | {"data.classes": known_classes(draft) or _proposed_classes(clouds[: len(training)])}
        )
    preset = draft.provisional.data.preset
    draft = draft.filled({"data.preset": preset, "data.channels": (), **presets.defaults(preset, raw_points)})
    settings = draft.provisional
    if unused := dict(own).keys() - set(settings.data.features):
        raise InputError(f"the feature {min(unused)!r} is given, but data.features does not list it")
    if unknown := set(settings.augment.drop) - FEATURES.keys() - set(map(bare, settings.data.features)):
        raise InputError(f"augment.drop names {min(unknown)!r}, which is none of {', '.join(settings.data.features)}")
    return draft, presets.feature_set(settings, own)


def _suits_raw_points(draft: Draft, own: OwnFeatures) -> bool:
    """Return whether the backbone is the default one, and no stated setting needs a model that labels cells."""
    settings, values = draft.provisional, draft.flat()
    if "data.features" in draft.unset:
        settings = settings.updated({"data.features": ("one", *dict(own))})
    on_cells = [values["data.subsample"], (values["data.layers"] or 1) > 1, settings.data.boundary_on != "crop"]
    on_cells += [settings.crop.resample, settings.crop.voxels, settings.augment.mix]
    if "model.raw_points" not in draft.unset or settings.model.backbone != DEFAULTS["model.backbone"] or any(on_cells):
        return False
    if bound := presets.feature_set(settings, own).crop_bound:
        say(f"The feature {bound[0]} depends on the crop, so the model labels cells and not raw points")
    return not bound


def _matched_to_fields(draft: Draft, source: Source, own: Collection[str]) -> Draft:
    """Count the channels of the fields that the stated features name, and refuse a name that means two things."""
    fields, channels = next(source.chunks()).fields, {}
    for name in draft.provisional.data.features:
        field = canonical(bare(name))
        if name in FEATURES and name in fields and name not in (*FEATURES[name].fields, *own):
            raise InputError(
                f"{source.name}: has a field {name!r}, which is also the name of a built-in feature; "
                f"in data.features, write field:{name} or builtin:{name}"
            )
        if field not in fields and f"{field}_0" in fields:
            channels[field] = next(count for count in itertools.count() if f"{field}_{count}" not in fields)
    return draft.filled({"data.channels": tuple(channels.items())})
