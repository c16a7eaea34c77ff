"""The one input of every model: a frozen pytree of fixed shape.

Crops lie end to end in a pack, and padding fills the rest. Table entries are row numbers within the pack, and the
capacity of the level that they point into means "no neighbour". A table that a backbone does not use is `None`.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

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


class Batch(NamedTuple):
    """The levels, features and targets of some packs. Without the leading axis and the padding, it is one crop."""

    levels: tuple[Level, ...]  # finest first
    features: Float[Array, "*packs points channels"]  # at level 0
    targets: Targets | None = None  # at level 0

    @property
    def sizes(self) -> np.ndarray:
        """The number of rows of each level."""
        return np.array([level.mask.shape[-1] for level in self.levels])


def table_targets(level: int) -> dict[str, int]:
    """Return the level that each table of `level` points into."""
    return {"neighbors": level, "peers": level, "down": level - 1, "anchor": 0} | dict.fromkeys(
        ("up", "parent", "sources"), level + 1
    )


def pack(packs: Sequence[Sequence[Batch]], capacities: Sequence[int]) -> Batch:
    """Lay each sequence of crops end to end, and pad it. Raises if crops exceed a capacity."""
    # starts[p][c, l] is the first row of crop c on level l of pack p.
    starts = [np.cumsum([[0] * len(capacities), *(crop.sizes for crop in crops)], axis=0) for crops in packs]
    for edges in starts:
        if (edges[-1] > capacities).any():
            raise ValueError(f"crops with {edges[-1].tolist()} points exceed the capacities {capacities}")
    example = packs[0][0]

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

    def packed_level(level: int) -> Level:
        def field(name: str) -> Array:
            return laid(lambda crop: getattr(crop.levels[level], name), level, table_targets(level).get(name))

        result = Level(*map(field, Level._fields))
        for rows, edges in zip(result.crop, starts, strict=True):
            rows[: edges[-1, level]] = np.repeat(np.arange(len(edges) - 1), np.diff(edges[:, level]))
        return result

    def packed_target(name: str) -> Array:
        return laid(lambda crop: getattr(crop.targets, name), 0, fill=-1 if name == "labels" else 0)

    return Batch(
        tuple(map(packed_level, range(len(capacities)))),
        laid(lambda crop: crop.features, 0),
        None if example.targets is None else Targets(*map(packed_target, Targets._fields)),
    )
