"""`inspect`: what a cloud, a prepared folder, a run or a config file holds."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from pb_jax.api.inputs import Columns, Inputs, Item
from pb_jax.api.settling import requested_settings
from pb_jax.config import Settings
from pb_jax.data.calibrate import starting_radius
from pb_jax.errors import InputError
from pb_jax.io import ReadOptions
from pb_jax.scenes.measure import proposed_settings, survey
from pb_jax.system.parallel import ordered_map


def inspect(
    target: Item,
    overrides: Mapping[str, Any] | None = None,
    *,
    columns: Columns = None,
    up: str | None = None,
    units: str | None = None,
) -> dict[str, Any]:
    """For clouds: `points`, `fields`, `classes`, `spacing` and `proposed` settings. For a run or a config
    file, to which `overrides` apply: its `settings` and the number of trainable `parameters`."""
    path = Path(target) if isinstance(target, str | Path) else None
    if path and path.suffix == ".py":
        return _model(requested_settings(path, None, overrides))
    if overrides:
        raise InputError(f"{target}: only a config file's settings can be changed")
    if path and (path / "run.json").is_file():
        from pb_jax.runs import RunFolder  # imports JAX, which clouds can do without

        folder = RunFolder(path)
        return _model(folder.settings()) | {"checkpoints": folder.steps()}
    found = Inputs.of(target, ReadOptions(columns, up, units))
    if found.prepared:
        (prepared,) = found.prepared
        scenes = prepared.scenes
        return {
            "points": sum(scene.points for scene in scenes),
            "cells": sum(map(len, scenes)),
            "groups": dict(Counter(scene.group or "(none)" for scene in scenes)),
            "settings": prepared.settings.model_dump(mode="json"),
        }
    surveys = list(ordered_map(survey, found.sources))
    codes, proposed = sum((one.code_counts for one in surveys), Counter[int]()), proposed_settings(surveys)
    return {
        "points": sum(one.points for one in surveys),
        "files": len(surveys),
        "fields": [name for name in surveys[0].fields if all(name in one.fields for one in surveys)],
        "classes": {str(code): count for code, count in sorted(codes.items())},
        "minimum": np.min([one.bounds[0] for one in surveys], axis=0).tolist(),
        "maximum": np.max([one.bounds[1] for one in surveys], axis=0).tolist(),
        "spacing": round(float(np.median([one.spacing for one in surveys])), 4),
        "proposed": proposed | {"crop.radius": starting_radius(proposed["data.grid"])},
    }


def _model(settings: Settings) -> dict[str, Any]:
    from pb_jax.models.build import count_parameters

    # The size depends on classes and features. If a config leaves those to the data, it is unknown.
    known = settings.data.classes and settings.data.features
    parameters = count_parameters(settings.filled({"data.grid": 1.0})) if known else None
    return {"parameters": parameters, "settings": settings.model_dump(mode="json")}
