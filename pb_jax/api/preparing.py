"""`prepare`: a folder of scenes, and optionally of batches, that training can use without the source files."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from pb_jax.airborne import presets
from pb_jax.api.inputs import Classes, Columns, Config, Data, Inputs, PathLike
from pb_jax.api.planning.settling import class_table, known_classes, named_features, requested, settled_by_clouds
from pb_jax.api.planning.splits import report_classes, split_for_training
from pb_jax.config import Draft, extras
from pb_jax.data.features import Feature
from pb_jax.data.stored_batches import write_batches
from pb_jax.datasets import DATASETS
from pb_jax.errors import InputError
from pb_jax.io import ReadOptions, Source
from pb_jax.scenes.store import UNLABELLED_GROUP, Prepared, prepare_scenes
from pb_jax.system.parallel import ProcessGroup
from pb_jax.system.status import say


def prepare(
    data: Data,
    out: PathLike,
    *,
    dataset: str | None = None,
    config: Config = None,
    classes: Classes = None,
    features: Mapping[str, Feature] | None = None,
    overrides: Mapping[str, Any] | None = None,
    batches: int = 0,
    columns: Columns = None,
    up: str | None = None,
    units: str | None = None,
) -> Path:
    """Subsample labelled clouds and compute their targets ahead of training. A second call finishes a stopped one.

    Args:
        data: Labelled clouds, or the download of `dataset`.
        out: The prepared folder, which `train` and `evaluate` take in place of the clouds.
        dataset: "s3dis", "sensaturban", "scannet" or "semantickitti".
        config, classes, features, overrides, columns, up, units: As for `train`.
        batches: The number of padded training batches to store as well.

    Returns:
        The path of the folder.

    Example:
        pb_jax.prepare("downloads/s3dis", "prepared/s3dis", dataset="s3dis", config="configs/s3dis_kpconv.py")
    """
    folder, draft, own = Path(out), requested(config, classes, overrides), named_features(features)
    if batches or config is not None or any(name.startswith("model.") for name in overrides or ()):
        from pb_jax.api.planning.run_plan import plan_run  # imports JAX, which scenes alone can do without
        from pb_jax.models.experiment import Custom, Experiment

        custom = plan_run(config, overrides or {}, Custom(features=own)).custom
    else:
        draft = extras.validated(draft, presets.SETTINGS)
    if dataset is None:
        found = Inputs.of(data, ReadOptions(columns, up, units))
        if found.prepared:
            raise InputError(f"{found.prepared[0].folder}: is prepared already; name the source files")
        sources = found.labelled(known_classes(draft)).sources
    elif columns or up or units:
        raise InputError("--columns, --up and --units are for your own files; a --dataset has its own")
    else:
        sources, draft = _download(dataset, data, draft, keep_scoring="data.score_absent" in (overrides or {}))
    draft, chosen = settled_by_clouds(draft, [one for one in sources if one.group != UNLABELLED_GROUP], own=own)

    # Normals always, so that one folder serves runs with and without them.
    scenes = prepare_scenes(sources, chosen.preparation(labelled=True, normals=True), folder / "scenes")
    for scene in ProcessGroup.share(scenes):
        chosen.check(scene, draft.provisional)
        chosen.attributes(scene, np.arange(0), np.eye(3))  # stores what features derive from a whole scene
    if ProcessGroup.rank > 0:
        return folder
    if labelled := [scene for scene in scenes if scene.group != UNLABELLED_GROUP]:
        report_classes("Prepared", labelled, draft.provisional.data.classes)
    Prepared(folder, draft, scenes, dataset).save()
    if batches:
        training, _ = split_for_training(labelled, draft.provisional)
        settings = presets.calibrated(draft, training, lambda trial: Experiment(trial, custom).pipeline)
        write_batches(folder / "batches", training, Experiment(settings, custom).pipeline, batches)
    say(f"Wrote {folder}")
    return folder


def _download(name: str, data: Any, draft: Draft, keep_scoring: bool) -> tuple[list[Source], Draft]:
    """Return the clouds of a named data set, and `draft` with its classes, split and rule of scoring."""
    if (dataset := DATASETS.get(name)) is None:
        raise InputError(f"unknown data set {name!r}; choose from {', '.join(DATASETS)}")
    roots = list(data) if isinstance(data, list | tuple) else [data]
    where = ", ".join(map(str, roots))
    # Spheres reach across rooms, as in KPConv. Recipes on raw points take their crops and inputs from one room.
    sources = [one for root in roots for one in dataset.sources(Path(root), draft.provisional.data.subsample)]
    if repeated := [own for own, count in Counter(one.name for one in sources).items() if count > 1]:
        raise InputError(f"{where}: {repeated[0]} is in more than one of these folders")
    if all(one.group == UNLABELLED_GROUP for one in sources) and draft.unset & {"data.grid", "data.features"}:
        raise InputError(
            f"{where}: holds no labelled clouds to choose data.grid and data.features by; "
            "give those of the run, with --config or --set"
        )
    if getattr(dataset, "SCORE_ABSENT", False) and not keep_scoring:
        draft = draft.updated({"data.score_absent": True})
    return sources, draft.filled({"data.classes": class_table(dataset.CLASSES), "data.holdout": dataset.HOLDOUT})
