"""Turns what a user names (files, folders, prepared folders, arrays, config files) into library objects."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from ml_collections import ConfigDict

from pb_jax.config import Settings, given
from pb_jax.config_files import from_config, load_config
from pb_jax.console import say, tracked
from pb_jax.data import claims
from pb_jax.data.classes import ClassTable, class_entries
from pb_jax.data.features import check_carried
from pb_jax.data.prepare import Preparation
from pb_jax.data.presets import suited_to
from pb_jax.data.scene import Scene
from pb_jax.data.store import UNLABELLED_GROUP, Prepared, prepare_scenes
from pb_jax.data.survey import proposed_classes, proposed_settings, survey
from pb_jax.errors import InputError
from pb_jax.io import PointCloud, Source, array_source, file_source, find_clouds
from pb_jax.runtime import cache_dir, ordered_map

PathLike = str | os.PathLike[str]
Item = PathLike | PointCloud | np.ndarray | Source
Data = Item | Sequence[Item]
Config: TypeAlias = PathLike | ConfigDict | None
Columns = str | Sequence[str] | None  # the names of the columns of files that do not state them, as "x,y,z,label"
Classes = Mapping[str, Iterable[int] | int] | Sequence[str] | None


@dataclass(frozen=True)
class Inputs:
    sources: list[Source]
    prepared: list[Prepared]

    @classmethod
    def of(cls, data: Data, columns: Columns = None) -> "Inputs":
        items = [data] if isinstance(data, str | os.PathLike | PointCloud | np.ndarray | Source) else list(data)
        if not items:
            raise InputError("no data were given")
        paths = [Path(item) for item in items if isinstance(item, str | os.PathLike)]
        clouds = [path for path in paths if not Prepared.is_at(path)]
        names = column_names(columns)
        sources = [_file_source(path, names) for path in find_clouds(clouds, names)] if clouds else []
        for number, item in enumerate(items):
            if isinstance(item, Source):
                sources.append(item)
            elif isinstance(item, PointCloud | np.ndarray):
                cloud = item if isinstance(item, PointCloud) else PointCloud(item)
                sources.append(array_source(cloud, f"array {number}"))
        return cls(sources, [Prepared.open(path) for path in paths if Prepared.is_at(path)])

    def scenes(self, settings: Settings, scratch: Path) -> list[Scene]:
        """The labelled scenes. Files go through the cache; arrays leave nothing behind."""
        preparation = Preparation.of(settings.data, labelled=True)
        scenes = prepare_scenes([one for one in self.sources if one.files], preparation, cache_dir() / "scenes")
        scenes += prepare_scenes([one for one in self.sources if not one.files], preparation, scratch)
        for prepared in self.prepared:
            prepared.check_serves(settings)
            scenes += prepared.scenes
        return usable(scenes, settings)


def column_names(columns: Columns) -> list[str] | None:
    if columns is None:
        return None
    return [name.strip() for name in (columns.split(",") if isinstance(columns, str) else columns)]


def _file_source(path: Path, columns: Sequence[str] | None) -> Source:
    source = file_source(path, columns)
    # Read with given columns, a file is no longer identified by its bytes alone, but like an array by its points.
    return source if columns is None else replace(source, files=())


def one_cloud(cloud: Item, columns: Columns) -> Source:
    found = Inputs.of(cloud, columns)
    if found.prepared:
        raise InputError(f"{cloud}: is prepared data; name a cloud file")
    if len(found.sources) != 1:
        raise InputError(f"{cloud}: holds {len(found.sources)} clouds; name one of them")
    return found.sources[0]


def usable(scenes: Sequence[Scene], settings: Settings) -> list[Scene]:
    """The labelled ones of `scenes`, once all are known to carry the features."""
    for scene in scenes:
        check_carried(scene, given(settings.data.features))
    return [scene for scene in scenes if scene.group != UNLABELLED_GROUP]


def scratch_folder() -> AbstractContextManager[Path]:
    """In the cache folder, because the system's temporary folder may be held in memory."""
    return claims.scratch_folder(cache_dir())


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


def split_holdout(scenes: Sequence[Scene], settings: Settings) -> tuple[list[Scene], list[Scene]]:
    """The scenes outside and inside `data.holdout`. Plain files belong to no group."""
    groups, holdout = {scene.group for scene in scenes} - {""}, settings.data.holdout or ()
    if groups and (unknown := [group for group in holdout if group not in groups]):
        raise InputError(f"data.holdout names {unknown[0]!r}, but the data hold only {', '.join(sorted(groups))}")
    return [s for s in scenes if s.group not in holdout], [s for s in scenes if s.group in holdout]


def split_for_training(scenes: Sequence[Scene], settings: Settings) -> tuple[list[Scene], list[Scene]]:
    training, held_out = split_holdout(scenes, settings)
    if not training:
        raise InputError(f"no labelled cloud is left to train on; data.holdout is {settings.data.holdout}")
    return training, held_out


def report_classes(title: str, scenes: Sequence[Scene], classes: ClassTable) -> dict[int, int]:
    """Says how many points each class has, and returns the counts of the ignored codes."""
    per_class, ignored = classes.split(sum((Counter(scene.code_counts) for scene in scenes), Counter()))
    if not any(per_class.values()):
        raise InputError(f"{scenes[0].name}: no labels of any class here; the codes present are {sorted(ignored)}")
    say(f"{title}: {len(scenes)} cloud(s), " + ", ".join(f"{name} {n:,}" for name, n in per_class.items()))
    if ignored:
        say(
            f"  ignored {sum(ignored.values()):,} points: " + ", ".join(f"code {c} ({n:,})" for c, n in ignored.items())
        )
    return ignored
