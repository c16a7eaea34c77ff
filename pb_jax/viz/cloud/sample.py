"""An even random sample of a cloud of any size, taken as it streams by."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from pb_jax.errors import InputError
from pb_jax.io import LABEL, PointCloud, Source

_SAME_POINT = 0.02  # metres; a copy in another format may round its coordinates


@dataclass(frozen=True)
class Sample:
    """Some points of a cloud, and where in it they lie."""

    name: str
    cloud: PointCloud  # the n points drawn, in the source's order
    rows: np.ndarray  # [n] where they lie in the source
    total: int  # points in the source


def take_sample(source: Source, count: int, fields: Collection[str]) -> Sample:
    """Return at most `count` random points with those of `fields` that the source has, reading a chunk at a time.

    The points with the lowest random keys are kept, so clouds of one length give the same rows, however chunked.
    """
    rng, total, cutoff = np.random.default_rng(0), 0, 1.0
    kept: list[np.ndarray] = []
    for chunk in source.chunks():
        names = [name for name in chunk.fields if name in fields]
        keys = rng.random(len(chunk))
        rows = np.flatnonzero(keys < cutoff)
        new = [keys[rows], total + rows, chunk.xyz[rows], *(chunk.fields[name][rows] for name in names)]
        kept = [np.concatenate(pair) for pair in zip(kept, new, strict=True)] if kept else new
        if len(kept[0]) > count:
            cutoff = np.partition(kept[0], count)[count]
            lowest = kept[0] < cutoff
            kept = [column[lowest] for column in kept]
        total += len(chunk)
    _, rows, xyz, *values = kept
    return Sample(source.name, PointCloud(xyz, dict(zip(names, values, strict=True))), rows, total)


def matching_labels(sample: Sample, truth: Source) -> np.ndarray:
    """Return the class codes [n] of the sample's points in `truth`, which has the same points in the same order."""
    other = take_sample(truth, len(sample.rows), [LABEL])
    if LABEL not in other.cloud.fields:
        raise InputError(f"{truth.name}: has no labels (no class field), so it cannot be the truth")
    if other.total != sample.total:
        raise InputError(f"{truth.name}: has {other.total:,} points, but {sample.name} has {sample.total:,}")
    moved = np.abs(other.cloud.xyz - sample.cloud.xyz).max(axis=1) > _SAME_POINT
    if moved.any():
        raise InputError(
            f"{truth.name}: point {sample.rows[moved.argmax()] + 1} lies elsewhere in {sample.name}; "
            "the truth must have the same points in the same order"
        )
    return other.cloud.fields[LABEL]
