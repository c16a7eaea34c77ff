"""Turns what a user names (files, folders, prepared folders, arrays, config files) into library objects."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeAlias

import numpy as np
from ml_collections import ConfigDict

from pb_jax.errors import InputError
from pb_jax.io import PointCloud, ReadOptions, Source, array_source, file_source, find_clouds
from pb_jax.scenes.store import Prepared
from pb_jax.system import scratch
from pb_jax.system.resources import cache_dir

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
        sources = [_file_source(path, names) for path in find_clouds(clouds, ReadOptions(names))] if clouds else []
        for number, item in enumerate(items):
            if isinstance(item, Source):
                sources.append(item)
            elif isinstance(item, PointCloud | np.ndarray):
                cloud = item if isinstance(item, PointCloud) else PointCloud(item)
                sources.append(array_source(cloud, f"array {number}"))
        return cls(sources, [Prepared.open(path) for path in paths if Prepared.is_at(path)])


def column_names(columns: Columns) -> list[str] | None:
    if columns is None:
        return None
    return [name.strip() for name in (columns.split(",") if isinstance(columns, str) else columns)]


def _file_source(path: Path, columns: Sequence[str] | None) -> Source:
    source = file_source(path, ReadOptions(columns))
    # Read with given columns, a file is no longer identified by its bytes alone, but like an array by its points.
    return source if columns is None else replace(source, files=())


def one_cloud(cloud: Item, columns: Columns) -> Source:
    found = Inputs.of(cloud, columns)
    if found.prepared:
        raise InputError(f"{cloud}: is prepared data; name a cloud file")
    if len(found.sources) != 1:
        raise InputError(f"{cloud}: holds {len(found.sources)} clouds; name one of them")
    return found.sources[0]


def scratch_folder() -> AbstractContextManager[Path]:
    """In the cache folder, because the system's temporary folder may be held in memory."""
    return scratch.scratch_folder(cache_dir())
