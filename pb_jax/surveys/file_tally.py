"""What a survey's summary says of one file, counted while the file is read and written anyway."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from pb_jax.geometry.grid import assign_cells, cell_means
from pb_jax.io import LABEL, PointCloud, Source
from pb_jax.scenes.outline import inside, outline
from pb_jax.surveys.kept_codes import Fields

# The map is drawn from a sample: all of a small file, a share of a larger one, and not too many of a whole survey.
_SMALL_FILE, _ONE_IN, _SURVEY_SAMPLE, _SAMPLE_LIMITS = 1 << 15, 16, 1 << 24, (1 << 13, 1 << 19)
_PIXEL_POINTS = 16  # of the sample; a pixel holds on average from this to four times as many
_LEAST_SIDE = 0.01  # metres


@dataclass
class FileSummary:
    """One file's row of the table, and its part of the map. All values are JSON."""

    points: int
    classes: list[tuple[int, str, int]]  # each code, its class's name or "", and its number of points
    density: float | None = None  # points per m² of the area that they cover
    expected_errors: float | None = None  # a share of the points that took part, if any did
    pixel: list[float] = field(default_factory=list)  # [2] metres
    corner: list[float] = field(default_factory=list)  # [2] metres
    pixels: list[list[int]] = field(default_factory=list)  # [n, 3] column, row and expected errors in 1,000 points
    warnings: list[str] = field(default_factory=list)


class FileTally:
    """Notes where some points lie as `source` is read, and their classes and confidence as they are written."""

    def __init__(self, source: Source, files: int) -> None:
        """`files` is the number in the survey."""
        self.source, self._chunks = replace(source, chunks=self._sampled_chunks), source.chunks
        self._most = int(np.clip(_SURVEY_SAMPLE // files, *_SAMPLE_LIMITS))
        self._rows, self._xyz, self._confidence = np.empty(0, int), np.empty((0, 3)), np.empty(0)
        self._codes, self._used, self._sureness = Counter[int](), 0, 0.0

    def _sampled_chunks(self) -> Iterator[PointCloud]:
        rng, step, total, rows, xyz = np.random.default_rng(0), 1, 0, [self._rows[:0]], [self._xyz[:0]]
        for chunk in self._chunks():
            first, total = total, total + len(chunk)
            while total > step * min(max(_SMALL_FILE, total // _ONE_IN), self._most):
                kept = rng.random(sum(map(len, rows))) < 0.5
                step, rows, xyz = 2 * step, [np.concatenate(rows)[kept]], [np.concatenate(xyz)[kept]]
            # Not evenly spaced, which could fall in step with the scan lines.
            chosen = np.arange(0, len(chunk), step) + rng.integers(step, size=-(-len(chunk) // step))
            chosen = chosen[chosen < len(chunk)]
            rows.append(first + chosen)
            xyz.append(chunk.xyz[chosen])
            yield chunk
        self._rows, self._xyz = np.concatenate(rows), np.concatenate(xyz)
        self._confidence = np.zeros(len(self._rows))

    def counted(self, fields_of: Callable[[slice], Fields], codes: list[int], extras: bool, rows: slice) -> Fields:
        """Return and count the fields of `rows`, whose labels are among `codes`. Only `extras` keeps the confidence."""
        fields = fields_of(rows)
        confidence = fields["confidence"] if extras else fields.pop("confidence")
        if rows.start == 0:  # a writer asks for the first row twice
            self._codes, self._used, self._sureness = Counter(), 0, 0.0
        self._codes.update({code: int(np.count_nonzero(fields[LABEL] == code)) for code in set(codes)})
        self._used += int(np.count_nonzero(confidence))
        self._sureness += float(confidence.sum(dtype=np.float64))
        sampled = slice(*np.searchsorted(self._rows, [rows.start, rows.stop]))
        self._confidence[sampled] = confidence[self._rows[sampled] - rows.start]
        return fields

    def summary(self, names: Mapping[int, str], grid: float) -> FileSummary:
        """Return the counts of a file that has been written. `names` gives the class of each of the model's codes."""
        classes = [(code, names.get(code, ""), count) for code, count in sorted(self._codes.items())]
        found, used = FileSummary(self._codes.total(), classes), self._confidence > 0
        if self._used:
            found.expected_errors = 1 - self._sureness / self._used
        if used.any():
            corner, pixel, pixels = _map_of(self._xyz[used], 1 - self._confidence[used], grid)
            found.corner, found.pixel, found.pixels = corner.tolist(), pixel.tolist(), pixels.tolist()
            if np.ptp(self._xyz[used, :2], axis=0).all():  # a point or a line covers no area
                found.density = self._used / (len(pixels) * float(pixel.prod()))
        return found


def _map_of(xyz: np.ndarray, errors: np.ndarray, grid: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the `corner`, `pixel` and `pixels` of a `FileSummary`, for points [n, 3] with `errors` [n].

    Pixels divide the points' box evenly, so that they add up to the area of a full tile.
    """
    box = outline([{"xyz": xyz, "fields": xyz[:, :0]}], grid).box  # type: ignore[list-item]
    within, sides = inside(xyz, box), np.maximum(box[1, :2] - box[0, :2], _LEAST_SIDE)
    xy, errors = xyz[within, :2] - box[:1, :2], errors[within]
    side = np.sqrt(2 * _PIXEL_POINTS * sides.prod() / len(xy))
    while True:
        across = np.maximum(np.rint(sides / side), 1)
        places = np.minimum(xy * (across / sides)[None], across[None] - 0.5)
        pixel_of, pixels = assign_cells(np.column_stack([places, np.zeros(len(xy))]), 1.0)
        if len(xy) <= 4 * _PIXEL_POINTS * len(pixels) or side < _LEAST_SIDE:
            pixels[:, 2] = np.rint(1000 * cell_means(errors[:, None], pixel_of, len(pixels))[:, 0])
            return box[0, :2], sides / across, pixels
        side /= 2  # the points fill only a part of their box
