"""`inspect`: what a cloud, a prepared folder, a run or a config file holds."""

import json
import zipfile
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from pb_jax.airborne import presets
from pb_jax.api.inputs import Columns, Inputs, Item
from pb_jax.api.planning.settling import proposed_settings
from pb_jax.errors import InputError
from pb_jax.io import ReadOptions
from pb_jax.io.formats import FORMATS
from pb_jax.scenes.measure import measure
from pb_jax.system.parallel import ordered_map
from pb_jax.system.status import say
from pb_jax.weights import FILE, NAME, located


def inspect(
    target: Item,
    overrides: Mapping[str, Any] | None = None,
    *,
    columns: Columns = None,
    up: str | None = None,
    units: str | None = None,
) -> dict[str, Any]:
    """Describe clouds, a prepared folder, a trained model or a config file.

    Args:
        target: What to describe. "airborne" is the installed model.
        overrides: Settings to change in a config file.
        columns, up, units: How to read clouds, as for `read_cloud`.

    Returns:
        For clouds, their `points`, `fields`, `classes`, `spacing` and the `proposed` settings. For a model or a config
        file, its `settings` and the number of trainable `parameters`.

    Example:
        print(pb_jax.inspect("tiles/train")["classes"])
    """
    path = located(target) if isinstance(target, str | Path) else None
    if path == FILE and Path(NAME).is_dir():
        say(f"This is the installed model; for the folder of that name, write ./{NAME}")
    if path and path.suffix == ".py":
        return _config(path, overrides or {})
    if overrides:
        raise InputError(f"{target}: only a config file's settings can be changed")
    if path and ((path / "run.json").is_file() or (path.suffix.lower() not in FORMATS and zipfile.is_zipfile(path))):
        return _trained(path)
    found = Inputs.of(target, ReadOptions(columns, up, units))
    if found.prepared:
        (prepared,) = found.prepared
        scenes = prepared.scenes
        return {
            "points": sum(scene.points for scene in scenes),
            "cells": sum(map(len, scenes)),
            "groups": dict(Counter(scene.group or "(none)" for scene in scenes)),
            "settings": _as_json(prepared.settings.tree()),
        }
    clouds = list(ordered_map(measure, found.sources))
    codes, proposed = sum((one.code_counts for one in clouds), Counter[int]()), proposed_settings(clouds)
    return {
        "points": sum(one.points for one in clouds),
        "files": len(clouds),
        "fields": [name for name in clouds[0].fields if all(name in one.fields for one in clouds)],
        "classes": {str(code): count for code, count in sorted(codes.items())},
        "minimum": np.min([one.bounds[0] for one in clouds], axis=0).tolist(),
        "maximum": np.max([one.bounds[1] for one in clouds], axis=0).tolist(),
        "spacing": round(float(np.median([one.spacing for one in clouds])), 4),
        "proposed": proposed
        | {"crop.radius": presets.crop_size(proposed["data.preset"], raw_points=True).radius(proposed["data.grid"])},
    }


def _config(path: Path, overrides: Mapping[str, Any]) -> dict[str, Any]:
    from pb_jax.api.planning.run_plan import plan_run  # imports JAX, which clouds can do without
    from pb_jax.models.experiment import NO_CUSTOM

    plan = plan_run(path, overrides, NO_CUSTOM)
    # The size depends on classes and features. If a config leaves those to the data, it is unknown.
    known = plan.draft.unset.isdisjoint({"data.classes", "data.features"})
    parameters = plan.provisional_experiment().count_parameters() if known else None
    return {"parameters": parameters, "settings": _as_json(plan.draft.tree())}


def _trained(path: Path) -> dict[str, Any]:
    from pb_jax.api.loading import manifest_of  # likewise
    from pb_jax.models.experiment import Experiment
    from pb_jax.runs import RunFolder

    manifest = manifest_of(path)
    known = (
        ":" not in manifest.settings.model.backbone and "features" not in manifest.custom
    )  # else it takes their code
    parameters = Experiment(manifest.settings).count_parameters() if known else None
    found = {"parameters": parameters, "settings": _as_json(manifest.settings.model_dump())}
    return found | ({"checkpoints": RunFolder(path).steps()} if path.is_dir() else {})


def _as_json(tree: Any) -> Any:
    return json.loads(json.dumps(tree))
