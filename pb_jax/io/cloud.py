"""The in-memory cloud that every reader yields, and a re-readable source of such clouds."""

from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast

import numpy as np

from pb_jax.io.options import DEFAULT_OPTIONS, ReadOptions

LABEL = "label"
COLOUR = ("red", "green", "blue")
CHUNK_POINTS = 1_000_000
_CHUNK_BYTES = 1 << 27


@dataclass(frozen=True)
class PointCloud:
    """N points and their per-point fields, with values as stored.

    Field names are lower case. Whatever a format calls them, class codes are `label`, colours are `red`,
    `green` and `blue`, and echoes are `intensity`, `return_number` and `number_of_returns`.

    Args:
        xyz: Coordinates [N, 3], in metres.
        fields: Arrays [N] by name.

    Example:
        >>> cloud = PointCloud(np.zeros((2, 3)), {"label": np.array([2, 6])})
    """

    xyz: np.ndarray  # [N, 3] float64, metres
    fields: Mapping[str, np.ndarray] = field(default_factory=dict)  # each [N]

    def __len__(self) -> int:
        return len(self.xyz)

    def with_label(self, labels: np.ndarray) -> "PointCloud":
        """Return a copy with other class codes [N]."""
        # A ChainMap, unlike a merged dict, leaves the other fields undecoded.
        return PointCloud(self.xyz, ChainMap({LABEL: labels}, cast(Any, self.fields)))


@dataclass(frozen=True)
class Source:
    """One cloud that can be read any number of times, in chunks and always in the same order."""

    name: str  # shown in messages: a path, or a data set's own name for the cloud
    chunks: Callable[[], Iterator[PointCloud]]
    files: tuple[Path, ...] = ()  # the cloud's file, then any others that it is read from; empty for arrays
    group: str = ""  # the part of a data set that it belongs to, such as "Area_5" or "test"
    format: str = ""  # of the file: "las" (also for LAZ), "ply", "pcd", "e57", "npy", "npz" or "text"
    options: ReadOptions = DEFAULT_OPTIONS  # with `files`, these decide what `chunks` yields


def spans(count: int, row_bytes: int = 1) -> Iterator[slice]:
    """Yield the rows of each chunk of a cloud of `count` points. Very wide rows come in shorter chunks."""
    step = max(1, min(CHUNK_POINTS, _CHUNK_BYTES // max(row_bytes, 1)))
    for start in range(0, count, step):
        yield slice(start, min(start + step, count))
