"""The one input of every model: a frozen pytree of fixed shape.

Crops lie end to end in a pack, and padding fills the rest. Table entries are row numbers within the pack, and the
capacity of the level that they point into means "no neighbour". A table that a backbone does not use is `None`.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Integer

from pb_jax.shapes import Array

_Flags = Bool[Array, "*packs points"]
_Vectors = Float[Array, "*packs points 3"]
_Numbers = Integer[Array, "*packs points"]
_Table = Integer[Array, "*packs points _"]


class Level(NamedTuple):
    """The points of one resolution, and the tables that link them to each other and to other levels."""

    points: _Vectors  # metres from the crop's centre
    mask: _Flags  # false on padding
    crop: _Numbers  # which crop of its pack a point belongs to
    neighbors: _Table = None  # into this level
    down: _Table = None  # into the next finer level: what a point pools
    up: _Table = None  # into the next coarser level, nearest first
    anchor: _Table = None  # one column: the nearest point of level 0
    parent: _Table = None  # one column: the cell of the next coarser level that holds the point
    octant: _Numbers = None  # where in its parent a voxel lies
    sources: _Table = None  # into the next coarser level, nearest first: what Retro-FPN attends to
    peers: _Table = None  # into this level: the same, on the highest level that it refines
    kept: _Flags = None  # the random sample that Retro-FPN sees; default: all
    nearest: _Table = None  # into this level, nearest first: what the vector head reads

    @property
    def refined(self) -> Array:
        """The mask of the real points that Retro-FPN sees."""
        return self.mask if self.kept is None else self.mask & self.kept


class Targets(NamedTuple):
    """What the network should say of each point."""

    labels: _Numbers  # class index, −1 if ignored
    boundary: _Flags
    direction: _Vectors  # unit vectors from the nearest boundary into the object
    has_direction: _Flags


class RawPoints(NamedTuple):
    """Some of the raw points under level 0, to which the model carries the features of the cells."""

    points: _Vectors
    mask: _Flags
    crop: _Numbers
    up: _Table  # into level 0: the point's own cell, and then the nearest ones to that
    features: Float[Array, "*packs points channels"]


class Batch(NamedTuple):
    """The levels, features and targets of some packs. Without the leading axis and the padding, it is one crop."""

    levels: tuple[Level, ...]  # finest first
    features: Float[Array, "*packs points channels"]  # at level 0
    targets: Targets | None = None  # of the raw points if there are any, and else of level 0
    raw: RawPoints | None = None

    @property
    def mask(self) -> Array:
        """Which of the points that have outputs and targets are real."""
        return (self.raw or self.levels[0]).mask

    @property
    def sizes(self) -> np.ndarray:
        """The number of rows of each level."""
        return np.array([level.mask.shape[-1] for level in self.levels])


def named_arrays(batch: Batch) -> dict[str, Array]:
    """Return the arrays of a training batch, under names such as "level0_points"."""
    assert batch.targets is not None
    arrays = {"features": batch.features, **batch.targets._asdict()}
    arrays |= {f"raw_{name}": array for name, array in batch.raw._asdict().items()} if batch.raw else {}
    for number, level in enumerate(batch.levels):
        arrays |= {f"level{number}_{name}": array for name, array in level._asdict().items() if array is not None}
    return arrays


def batch_of(arrays: Mapping[str, Array]) -> Batch:
    """Put the result of `named_arrays` together again."""
    levels = [
        Level(*(arrays.get(f"level{number}_{name}") for name in Level._fields))
        for number in range(sum(name.endswith("_mask") for name in arrays.keys() - {"raw_mask"}))
    ]
    raw = RawPoints(*(arrays[f"raw_{name}"] for name in RawPoints._fields)) if "raw_mask" in arrays else None
    return Batch(tuple(levels), arrays["features"], Targets(*(arrays[name] for name in Targets._fields)), raw)


def table_targets(level: int) -> dict[str, int]:
    """Return the level that each table of `level` points into."""
    return {"neighbors": level, "peers": level, "nearest": level, "down": level - 1, "anchor": 0} | dict.fromkeys(
        ("up", "parent", "sources"), level + 1
    )


def pack(packs: Sequence[Sequence[Batch]], capacities: Sequence[int], raw_capacity: int = 0) -> Batch:
    """Lay each sequence of crops end to end, and pad it. Raises if crops exceed a capacity."""
    example, capacities = packs[0][0], [*capacities, raw_capacity]  # the raw points count as one more level here

    def sizes(crop: Batch) -> list[int]:
        return [*crop.sizes, len(crop.raw.mask) if crop.raw else 0]

    # starts[p][c, l] is the first row of crop c on level l of pack p.
    starts = [np.cumsum([[0] * len(capacities), *map(sizes, crops)], axis=0) for crops in packs]
    for edges in starts:
        if (edges[-1] > capacities).any():
            raise ValueError(f"crops with {edges[-1].tolist()} points exceed the capacities {capacities}")

    def laid(part: Callable[[Batch], Array], level: int, into: int | None = None, fill: int = 0) -> Array:
        if (first := part(example)) is None:
            return None
        fill = fill if into is None else capacities[into]
        result = np.full((len(packs), capacities[level], *first.shape[1:]), fill, first.dtype)
        for rows, crops, edges in zip(result, packs, starts, strict=True):
            for c, crop in enumerate(crops):
                values, own = part(crop), rows[edges[c, level] : edges[c + 1, level]]
                if into is None:
                    own[...] = values
                else:
                    offset, stop = edges[c : c + 2, into].tolist()
                    np.add(values, offset, out=own)
                    np.putmask(own, values >= stop - offset, fill)
        return result

    def packed(record_of: Callable[[Batch], Any], level: int, tables: Mapping[str, int]) -> Any:
        if (first := record_of(example)) is None:
            return None

        def field(name: str) -> Array:
            return laid(lambda crop: getattr(record_of(crop), name), level, tables.get(name), -(name == "labels"))

        result = type(first)(*map(field, first._fields))
        for rows, edges in zip(getattr(result, "crop", ()), starts, strict=False):
            rows[: edges[-1, level]] = np.repeat(np.arange(len(edges) - 1), np.diff(edges[:, level]))
        return result

    def packed_level(level: int) -> Level:
        return packed(lambda crop: crop.levels[level], level, table_targets(level))

    return Batch(
        tuple(map(packed_level, range(len(example.levels)))),
        laid(lambda crop: crop.features, 0),
        packed(lambda crop: crop.targets, -1 if example.raw else 0, {}),
        packed(lambda crop: crop.raw, -1, {"up": 0}),
    )
