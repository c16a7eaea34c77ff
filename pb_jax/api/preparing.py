"""`prepare`: a folder of scenes, and optionally of batches, that training can use without the source files."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pb_jax.api.inputs import Classes, Columns, Config, Data, Inputs, PathLike
from pb_jax.api.settling import derived_from_clouds, requested_settings
from pb_jax.api.splits import report_classes, split_for_training, usable
from pb_jax.config import given
from pb_jax.data.calibrate import calibrate
from pb_jax.data.stored_batches import write_batches
from pb_jax.datasets import DATASETS
from pb_jax.errors import InputError
from pb_jax.io import ReadOptions
from pb_jax.scenes.classes import ClassTable
from pb_jax.scenes.prepare import Preparation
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
    columns: Columns = None,
    up: str | None = None,
    units: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    batches: int = 0,
) -> Path:
    """Prepares labelled `data`, or the download of a named `dataset`, into `out`.

    With `batches`, also stores that many padded training batches. A second call finishes an interrupted one.
    """
    folder, settings = Path(out), requested_settings(config, classes, overrides)
    if dataset is None:
        found = Inputs.of(data, ReadOptions(columns, up, units))
        if found.prepared:
            raise InputError(f"{found.prepared[0].folder}: is prepared already; name the source files")
        sources = found.labelled(ClassTable.parse(settings.data.classes) if settings.data.classes else None).sources
    else:
        if columns or up or units:
            raise InputError("--columns, --up and --units are for your own files; a --dataset has its own")
        if dataset not in DATASETS:
            raise InputError(f"unknown data set {dataset!r}; choose from {', '.join(DATASETS)}")
        roots: list = list(data) if isinstance(data, list | tuple) else [data]
        # Spheres reach across rooms, as in KPConv. Recipes on raw points take their crops and inputs from one room.
        merge = settings.data.subsample
        sources = [source for root in roots for source in DATASETS[dataset].sources(Path(root), merge)]
        if repeated := [name for name, count in Counter(one.name for one in sources).items() if count > 1]:
            raise InputError(f"{', '.join(map(str, roots))}: {repeated[0]} is in more than one of these folders")
        named = requested_settings(None, DATASETS[dataset].CLASSES, None).data.classes
        settings = settings.filled({"data.classes": named, "data.holdout": DATASETS[dataset].HOLDOUT})
        if getattr(DATASETS[dataset], "SCORE_ABSENT", False) and "data.score_absent" not in (overrides or {}):
            settings = settings.updated({"data.score_absent": True})
        if all(one.group == UNLABELLED_GROUP for one in sources) and not (
            settings.data.grid and settings.data.features
        ):
            raise InputError(
                f"{', '.join(map(str, roots))}: holds no labelled clouds to choose data.grid and data.features by; "
                "give those of the run, with --config or --set"
            )
    settings = derived_from_clouds(settings, [one for one in sources if one.group != UNLABELLED_GROUP])

    # Normals always, so that one folder serves runs with and without them.
    scenes = prepare_scenes(sources, Preparation.of(settings.data, labelled=True, normals=True), folder / "scenes")
    labelled = usable(scenes, settings)
    if ProcessGroup.rank > 0:
        return folder
    if labelled:
        report_classes("Prepared", labelled, ClassTable.parse(given(settings.data.classes)))
    Prepared(folder, settings, scenes, dataset).save()
    if batches:
        training, _ = split_for_training(labelled, settings)
        write_batches(folder / "batches", training, calibrate(settings, training), batches)
    say(f"Wrote {folder}")
    return folder
