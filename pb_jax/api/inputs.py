"""Turns the data that a user names (files, folders, prepared folders, arrays) into sources."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from ml_collections import ConfigDict

from pb_jax.airborne.codes import without_noise, without_unclassified
from pb_jax.config.classes import ClassTable
from pb_jax.errors import InputError
from pb_jax.io import (
    DEFAULT_OPTIONS,
    LABEL,
    PointCloud,
    ReadOptions,
    Source,
    array_source,
    checked,
    file_source,
    find_clouds,
)
from pb_jax.scenes.store import Prepared
from pb_jax.surveys.outputs import without_predictions
from pb_jax.system import scratch
from pb_jax.system.resources import cache_dir
from pb_jax.system.wording import listed

PathLike = str | os.PathLike[str]
Item = PathLike | PointCloud | np.ndarray | tuple[np.ndarray, np.ndarray] | Source
Data = Item | Sequence[Item]
Config: TypeAlias = PathLike | ConfigDict | None
Columns = str | Sequence[str] | None  # the names of the columns of files that do not state them, as "x,y,z,label"
Classes = Mapping[str, Iterable[int] | int] | Sequence[str] | None


@dataclass(frozen=True)
class Inputs:
    """The clouds and the prepared folders among a call's data."""

    sources: list[Source]
    prepared: list[Prepared]
    named: Sequence[Path] = ()  # the files and folders of clouds, as the user gave them

    @classmethod
    def of(cls, data: Data, options: ReadOptions = DEFAULT_OPTIONS) -> "Inputs":
        """Return every cloud in `data`, with all its points. Files come first, and anything unknown is an error."""
        several = isinstance(data, Iterable) and not (isinstance(data, str | bytes | np.ndarray | Mapping))
        items: list = list(data) if several and not _is_pair(data) else [data]  # type: ignore[arg-type]
        if not items:
            raise InputError("no data were given")
        paths = [Path(item) for item in items if isinstance(item, str | os.PathLike)]
        named = [path for path in paths if not Prepared.is_at(path)]
        files = [file_source(path, options) for path in find_clouds(named, options)]
        arrays = [
            _memory_source(item, number, options)
            for number, item in enumerate(items)
            if not isinstance(item, str | os.PathLike)
        ]
        return cls(files + arrays, [Prepared.open(path) for path in paths if path not in named], named)

    def labelled(self, classes: ClassTable | None) -> "Inputs":
        """Return what is fit to learn from or score on, and say what is left out.

        That is unedited predictions found in a folder, wholly unclassified LAS files, and LAS's withheld and noise
        points. `classes` is `None` if they are yet to be derived from the data.
        """
        paths = [source.files[0] for source in self.sources if source.files]
        predictions = set(paths) - set(without_predictions(paths, self.named))
        sources = [source for source in self.sources if predictions.isdisjoint(source.files)]
        if predictions and not (sources or self.prepared):
            raise InputError(f"{listed(self.named)}: holds only unedited predictions; name the files to accept them")
        sources = without_unclassified(sources, classes, others=bool(self.prepared))
        return replace(self, sources=[without_noise(source, classes, announce=True) for source in sources])


def one_cloud(cloud: Item, options: ReadOptions = DEFAULT_OPTIONS) -> Source:
    """Return the source of `cloud`, which must be exactly one cloud."""
    found = Inputs.of(cloud, options)
    if found.prepared:
        raise InputError(f"{found.prepared[0].folder}: is prepared data; name a cloud file")
    if len(found.sources) != 1:
        raise InputError(f"{listed(found.named) or 'the list'}: holds {len(found.sources)} clouds; name one of them")
    return found.sources[0]


def scratch_folder() -> AbstractContextManager[Path]:
    """Return a temporary folder within the cache folder, because the system's own may be held in memory."""
    return scratch.scratch_folder(cache_dir())


def _is_pair(item: Any) -> bool:
    """Whether `item` is (xyz, labels), and not two clouds."""
    if not (isinstance(item, tuple | list) and len(item) == 2):
        return False
    xyz, labels = item
    return getattr(xyz, "ndim", 0) == 2 and (isinstance(labels, list) or getattr(labels, "ndim", 0) == 1)


def _memory_source(item: Any, number: int, options: ReadOptions) -> Source:
    if isinstance(item, Source):
        if getattr(item.chunks, "func", item.chunks).__module__.startswith("pb_jax."):
            return item
        # Without its files it is not cached: their bytes would not show that the user has edited the reader.
        return replace(item, chunks=lambda: checked(item.name, item.chunks()), files=())
    if _is_pair(item):
        item = PointCloud(item[0], {LABEL: item[1]})
    elif hasattr(item, "__array__"):
        item = PointCloud(item)
    elif not isinstance(item, PointCloud):
        raise InputError(
            f"item {number} of the data is a {type(item).__name__}; give a path, a PointCloud, "
            "an array of coordinates [N, 3], or a pair of those and their labels [N]"
        )
    return array_source(item, f"array {number}", options)
