"""Which clouds adjoin, and the margins that each sees of the others so that no seam shows."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from pb_jax.io import COLOUR, Source
from pb_jax.scenes.outline import Outline, inside, union
from pb_jax.scenes.prepare import Context, Preparation, read_records
from pb_jax.scenes.scene import full_colour

_SEAM_CELLS = 4  # the boxes of adjoining clouds are at most this far apart, or this deep in each other
_SAME_PLACE = 0.5  # clouds whose boxes share this much of the smaller one are not tiles of one survey
_OTHER_INTENSITY = 2.5  # mean intensities further apart than this factor come from another scale
_FRAMED_FEATURES = {"column_xyz", "room_xyz"}


def can_use_context(features: Iterable[str]) -> bool:
    """Return whether none of `features` is measured from the corner of each cloud's own box."""
    return not _FRAMED_FEATURES & set(features)


def adjoining(boxes: np.ndarray, grid: float) -> list[list[int]]:
    """Return, for each of `boxes` [n, 2, 3], those that touch it in plan without overlapping.

    A cloud that lies largely on top of another has none: scans or rooms that each have a frame of their own
    all crowd around the origin, where some would touch by chance.
    """
    low, high, seam = boxes[:, 0].T.copy(), boxes[:, 1].T.copy(), _SEAM_CELLS * grid
    areas = np.prod(high[:2] - low[:2], axis=0)
    found, crowded = [], np.zeros(len(boxes), bool)
    for i in range(len(boxes)):
        depth = np.minimum(high, high[:, i, None]) - np.maximum(low, low[:, i, None])  # [3, n], below zero if apart
        depth[:, i] = -np.inf
        near = np.flatnonzero((depth >= -seam).all(axis=0))
        x, y = np.maximum(depth[:2, near], 0)
        crowded[i] = (x * y > _SAME_PLACE * np.minimum(areas[near], areas[i])).any()
        found.append([] if crowded[i] else near[np.minimum(x, y) <= seam].tolist())
    return [[other for other in near if not crowded[other]] for near in found]


class Margins:
    """Cuts a cloud's margins for all its neighbours in one read, and keeps them on disk until they are used."""

    def __init__(
        self,
        sources: Sequence[Source],
        outlines: Sequence[Outline | None],
        preparation: Preparation,
        reach: float,
        scratch: Path,
    ) -> None:
        """A source without an outline neither gives nor gets context."""
        self._sources, self._preparation = sources, preparation
        self._outlines = {i: one for i, one in enumerate(outlines) if one}
        self._reach, self._scratch = reach, scratch  # metres; an empty folder
        numbers, boxes = list(self._outlines), np.array([one.box for one in self._outlines.values()])
        # All-zero colour or intensity was not measured, and would mislead where it was.
        sensed = [np.isin(preparation.fields, names) for names in (COLOUR, ["intensity"])]
        measured = {i: [one.fields[:, columns].any() for columns in sensed] for i, one in self._outlines.items()}
        self.neighbours: list[list[int]] = [[] for _ in sources]
        for i, near in zip(numbers, adjoining(boxes.reshape(-1, 2, 3), preparation.grid), strict=True):
            self.neighbours[i] = [numbers[j] for j in near if measured[numbers[j]] == measured[i]]
        self.waiting = set(range(len(sources)))  # the clouds that are yet to get their context
        self._cut = set[int]()

    @contextmanager
    def context_for(self, cloud: int) -> Iterator[Context | None]:
        """Yield the context for `write_scene`, once for each of the `waiting` clouds."""
        neighbours = self.neighbours[cloud]
        paths = [self._path(neighbour, cloud) for neighbour in neighbours]
        try:
            for neighbour in set(neighbours) - self._cut:
                self._cut_margins(neighbour)
            around = [cloud, *neighbours]
            yield Context(union(np.array([self._outlines[i].box for i in around])), paths) if neighbours else None
        finally:
            self.waiting.discard(cloud)
            for path in paths:
                path.unlink(missing_ok=True)

    def _path(self, neighbour: int, cloud: int) -> Path:
        return self._scratch / f"margin-{neighbour}-{cloud}"

    def _cut_margins(self, neighbour: int) -> None:
        own, wanted = self._outlines[neighbour].box, {}
        for cloud in self.waiting.intersection(self.neighbours[neighbour]):
            low, high = self._outlines[cloud].box + np.outer([-1, 1], [self._reach, self._reach, np.inf])
            wanted[cloud] = np.stack([np.maximum(low, own[0]), np.minimum(high, own[1])])
            self._path(neighbour, cloud).write_bytes(b"")
        for records in read_records(self._sources[neighbour], self._preparation.fields):
            for cloud, box in wanted.items():
                margin = records[inside(records["xyz"], box)]
                margin["row"] = -1
                margin["fields"] *= self._gains(neighbour, cloud)[None]
                with self._path(neighbour, cloud).open("ab") as stream:
                    stream.write(margin.data)
        self._cut.add(neighbour)

    def _gains(self, neighbour: int, cloud: int) -> np.ndarray:
        """Return the factors [F] that bring the colours and intensity of `neighbour` to the scale of `cloud`."""
        names = self._preparation.fields
        (_, their_most, their_mean), (_, our_most, our_mean) = (self._outlines[i].fields for i in (neighbour, cloud))
        gains = np.ones(len(names), np.float32)
        if (colour := np.isin(names, COLOUR)).any():
            gains[colour] = full_colour(our_most[colour].max()) / full_colour(their_most[colour].max())
        if "intensity" in names:
            at = names.index("intensity")
            less, more = sorted([their_mean[at], our_mean[at]])
            if less > 0 and more > _OTHER_INTENSITY * less:
                gains[at] = our_mean[at] / their_mean[at]
        return gains
