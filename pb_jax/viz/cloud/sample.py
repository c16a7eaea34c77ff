"""An even random sample of a cloud of any size, taken as it streams by."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from pb_jax.errors import InputError
from pb_jax.io import LABEL, PointCloud, Source

_SAME_POINT = 0.02  # metres; a copy in another format may round its coordinates


@dataclass(frozen=True)
class Sample:
    name: str
    cloud: PointCloud  # the n points drawn, in the source's order
    rows: np.ndarray  # [n] where they lie in the source
    total: int  # points in the source


def take_sample(source: Source, count: int, fields: Collection[str]) -> Sample:
    """At most `count` points, with those of `fields` that the source has. Holds these and one chunk.

    Each point draws a ticket and the lowest win, so clouds of one length give the same rows, however they are chunked.
    """
    rng, total, cutoff = np.random.default_rng(0), 0, 1.0
    kept: list[np.ndarray] = []
    for chunk in source.chunks():
        names = [name for name in chunk.fields if name in fields]
        tickets = rng.random(len(chunk))
        rows = np.flatnonzero(tickets < cutoff)
        new = [tickets[rows], total + rows, chunk.xyz[rows], *(chunk.fields[name][rows] for name in names)]
        kept = [np.concatenate(pair) for pair in zip(kept, new, strict=True)] if kept else new
        if len(kept[0]) > count:
            cutoff = np.partition(kept[0], count)[count]
            winners = kept[0] < cutoff
            kept = [column[winners] for column in kept]
        total += len(chunk)
    _, rows, xyz, *values = kept
    return Sample(source.name, PointCloud(xyz, dict(zip(names, values, strict=True))), rows, total)


def matching_labels(sample: Sample, truth: Source) -> np.ndarray:
    """The codes [n] that `truth`, a cloud of the same points in the same order, gives to the points of `sample`."""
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
