"""Which clouds adjoin, and the margins that each sees of the others so that no seam shows."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from pb_jax.io import COLOUR, Source
from pb_jax.scenes.outline import Outline, inside, union
from pb_jax.scenes.prepare import Context, Preparation, read_records
from pb_jax.scenes.scene import full_colour
from pb_jax.surveys.fingerprints import Fingerprint

_SEAM_CELLS = 4  # the boxes of adjoining clouds are at most this far apart, or this deep in each other
_SAME_PLACE = 0.5  # clouds whose boxes share this much of the smaller one are not tiles of one survey
_OTHER_INTENSITY = 2.5  # mean intensities further apart than this factor come from another scale
_FRAMED_FEATURES = {"column_xyz", "room_xyz"}
_ROUNDING = 1e-4  # metres by which two files may differ on the same point

# Whether two clouds, by number, hold the same points where they overlap. `None` if that is not known.
SamePoints = Callable[[int, int], bool | None]


def can_use_context(features: Iterable[str]) -> bool:
    """Return whether none of `features` is measured from the corner of each cloud's own box."""
    return not _FRAMED_FEATURES & set(features)


def adjoining(boxes: np.ndarray, grid: float, same_points: SamePoints = lambda i, j: False) -> list[list[int]]:
    """Return, for each of `boxes` [n, 2, 3], those that touch it in plan, or overlap it with the `same_points`.

    A cloud that lies largely on top of other points has only the latter: scans or rooms that each have a frame of
    their own all crowd around the origin, where some would touch by chance, and so do the tiles of two epochs.
    """
    seam, areas = _SEAM_CELLS * grid, np.prod(boxes[:, 1, :2] - boxes[:, 0, :2], axis=1)
    touching, sharing, unknown, crowded = [], [], [], np.zeros(len(boxes), bool)
    for i in range(len(boxes)):
        depth = _depths(boxes, i)
        near = np.flatnonzero((depth >= -seam).all(axis=1) & (np.arange(len(boxes)) != i))
        x, y = np.maximum(depth[near, :2], 0).T
        thin, covers = np.minimum(x, y) <= seam, x * y > _SAME_PLACE * np.minimum(areas[near], areas[i])
        same = np.array(
            [same_points(i, int(j)) if deep else False for j, deep in zip(near, covers | ~thin, strict=True)]
        )
        shares = same.astype(bool)
        crowded[i] = (covers & ~shares).any()
        touching.append(near[thin].tolist())
        sharing.append(set(near[shares].tolist()))
        unknown.append([j for j, verdict in zip(near.tolist(), same, strict=True) if verdict is None])
    # Where tiles overlap only at a corner, a tile that shares points with both tells that they belong together.
    return [
        sorted(
            sharing[i]
            | {j for j in touching[i] if not (crowded[i] or crowded[j])}
            | {j for j in unknown[i] if sharing[i] & sharing[j]}
        )
        for i in range(len(boxes))
    ]


def _depths(boxes: np.ndarray, i: int) -> np.ndarray:
    """Return how deep [n, 3] each of `boxes` [n, 2, 3] lies in that numbered `i`; below zero if they are apart."""
    return np.minimum(boxes[:, 1], boxes[i : i + 1, 1]) - np.maximum(boxes[:, 0], boxes[i : i + 1, 0])


def _within_reach(boxes: np.ndarray, adjacent: list[list[int]], reach: float, seam: float) -> list[list[int]]:
    """Add to each cloud's `adjacent` ones those that a chain of neighbours leads to, and that lie within `reach`."""
    found = []
    for i, first in enumerate(adjacent):
        seen, pending = {i, *first}, list(first)
        while pending:
            others = [j for j in adjacent[pending.pop()] if j not in seen]
            depths = _depths(boxes[[i, *others]], 0)[1:, :2].min(axis=1)
            beyond = [j for j, depth in zip(others, depths, strict=True) if -reach < depth <= seam]
            seen.update(beyond)
            pending += beyond
        found.append(sorted(seen - {i}))
    return found


class Margins:
    """Cuts a cloud's margins for all its neighbours in one read, and keeps them on disk until they are used."""

    def __init__(
        self,
        sources: Sequence[Source],
        outlines: Sequence[Outline | None],
        preparation: Preparation,
        reach: float,
        scratch: Path,
        fingerprints: Sequence[Fingerprint] = (),
    ) -> None:
        """A source without an outline neither gives nor gets context. Buffered tiles need their `fingerprints`."""
        self._sources, self._preparation, self._fingerprints = sources, preparation, fingerprints
        self._outlines = {i: one for i, one in enumerate(outlines) if one}
        self._reach, self._scratch = reach, scratch  # metres; an empty folder
        numbers, boxes = list(self._outlines), np.array([one.box for one in self._outlines.values()])
        # All-zero colour or intensity was not measured, and would mislead where it was.
        sensed = [np.isin(preparation.fields, names) for names in (COLOUR, ["intensity"])]
        measured = {i: [one.fields[:, columns].any() for columns in sensed] for i, one in self._outlines.items()}
        self.neighbours: list[list[int]] = [[] for _ in sources]
        boxes, seam = boxes.reshape(-1, 2, 3), _SEAM_CELLS * preparation.grid
        adjacent = adjoining(boxes, preparation.grid, lambda i, j: self._same_points(numbers[i], numbers[j]))
        for i, near in zip(numbers, _within_reach(boxes, adjacent, reach, seam), strict=True):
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

    def _same_points(self, one: int, other: int) -> bool | None:
        boxes = np.array([self._outlines[i].box[:, :2] for i in (one, other)])
        overlap = np.stack([boxes[:, 0].max(axis=0), boxes[:, 1].min(axis=0)])
        if not self._fingerprints or (overlap[0] > overlap[1] + _ROUNDING).any():
            return False
        return self._fingerprints[one].matches(self._fingerprints[other], overlap)

    def _repeated(self, neighbour: int, cloud: int) -> list[np.ndarray]:
        """Return the boxes in which `cloud` has the points of `neighbour` already: itself, or from an earlier one."""
        earlier = [cloud, *(other for other in self.neighbours[cloud] if other < neighbour)]
        boxes = (self._outlines[other].box for other in earlier if self._same_points(neighbour, other) is not False)
        return [box + np.outer([-1, 1], [_ROUNDING] * 3) for box in boxes]

    def _path(self, neighbour: int, cloud: int) -> Path:
        return self._scratch / f"margin-{neighbour}-{cloud}"

    def _cut_margins(self, neighbour: int) -> None:
        own, wanted = self._outlines[neighbour].box, {}
        for cloud in self.waiting.intersection(self.neighbours[neighbour]):
            low, high = self._outlines[cloud].box + np.outer([-1, 1], [self._reach, self._reach, np.inf])
            wanted[cloud] = np.stack([np.maximum(low, own[0]), np.minimum(high, own[1])])
            self._path(neighbour, cloud).write_bytes(b"")
        repeated = {cloud: self._repeated(neighbour, cloud) for cloud in wanted}
        for records in read_records(self._sources[neighbour], self._preparation.fields):
            for cloud, box in wanted.items():
                margin = records[inside(records["xyz"], box)]
                for known in repeated[cloud]:
                    margin = margin[~inside(margin["xyz"], known)]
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
