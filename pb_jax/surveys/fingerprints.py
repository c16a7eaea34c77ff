"""Tells whether two files hold the same points where they overlap, as buffered tiles do and two epochs do not.

A file's fingerprint is its points with the least hashes of their coordinates. A point that is in two files is
therefore in both fingerprints, or too high for one of them.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from pb_jax.geometry.jit import kernel

_POINTS = 2048  # enough that a few lie in a buffer of 3 m around a tile of 1 km
_MILLIMETRES = 1000  # in a metre; files with other offsets round the same point differently, but by far less
_HASHES = 2.0**52  # exact in float64


class Fingerprint:
    """`points` [n, 3] holds the x, y and hash of some points of a file, by rising hash."""

    def __init__(self, points: np.ndarray | None = None) -> None:
        self.points = np.empty((0, 3)) if points is None else points

    @property
    def limit(self) -> float:
        """It holds every point whose hash is at most this."""
        return self.points[-1, 2] if len(self.points) == _POINTS else _HASHES

    def taken_from(self, chunks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """Yield chunks of records with `xyz` [n, 3], and take in their points on the way."""
        for records in chunks:
            points = np.concatenate([self.points, _hashed(records["xyz"], self.limit)])
            if len(points) > _POINTS:
                points = points[np.argpartition(points[:, 2], _POINTS)[:_POINTS]]
            self.points = points[np.argsort(points[:, 2])]
            yield records

    def matches(self, other: "Fingerprint", box: np.ndarray) -> bool | None:
        """Return whether both files have the same points in `box` [2, 2], or `None` if too few lie there to tell."""
        low, high = np.c_[box, [0, min(self.limit, other.limit)]][:, None]
        ours, theirs = ({*own[((own >= low) & (own <= high)).all(axis=1), 2]} for own in (self.points, other.points))
        return 2 * len(ours & theirs) >= min(len(ours), len(theirs)) if ours and theirs else None


@kernel
def _hashed(xyz: np.ndarray, limit: float) -> np.ndarray:
    found, count = np.empty((len(xyz), 3)), 0
    for i in range(len(xyz)):
        mixed = np.int64(0)
        for axis in range(3):
            whole = np.int64(np.floor(xyz[i, axis] * _MILLIMETRES + 0.37))  # no file's lattice lies on this edge
            mixed = (mixed ^ whole) * 0x1E3779B97F4A7C15
            mixed ^= mixed >> 29
        if (mixed >> 12) + _HASHES / 2 <= limit:
            found[count, 0], found[count, 1], found[count, 2] = xyz[i, 0], xyz[i, 1], (mixed >> 12) + _HASHES / 2
            count += 1
    return found[:count]
