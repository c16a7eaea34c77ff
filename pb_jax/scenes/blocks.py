"""A cloud's raw points, sorted into square blocks as they are read, so that any tile of it can be gathered quickly.

Blocks and cells lie on a lattice that is fixed in the cloud's own coordinates. A point therefore falls into the same
cell however a survey is cut into files.
"""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from typing import IO, NamedTuple

import numpy as np

from pb_jax.errors import InputError
from pb_jax.geometry.grid import hash_slot
from pb_jax.geometry.jit import inlined, kernel
from pb_jax.scenes.prepare import MAX_CELLS_ACROSS, Tally
from pb_jax.scenes.scene import BLOCK_CELLS, CloudFacts
from pb_jax.system import mapped
from pb_jax.system.parallel import ordered_map
from pb_jax.system.resources import cache_dir

SURROUND_CELLS = 96  # features see the lowest points this far around a crop or tile
SURROUND_PIXEL = 4  # cells; each square of this side gives one such point
MEMORY_BYTES = 512 << 20  # of points; further ones go to a scratch file
LEVELS = 5  # at which a block's cells are counted; on the last, a cell is as wide as the block

_SAMPLE_POINTS = 20_000
_LATTICE_SHIFT = 0.0037  # cells; it keeps coordinates that are rounded to centimetres off the cells' faces
_SQUARES = BLOCK_CELLS // SURROUND_PIXEL


def records_of(points: np.ndarray, fields: np.ndarray) -> np.ndarray:
    """Return the records [n] that features read, from places [n, 3] about the cloud's origin and fields [n, F]."""
    records = np.empty(len(points), [("point", "f8", (3,)), ("fields", "f4", (fields.shape[1],))])
    records["point"], records["fields"] = points, fields
    return records


class _Store(NamedTuple):
    """The stored points. Each chunk that was read gives a block one run of them."""

    memory: np.ndarray  # [n, 4 + F]
    disk: np.ndarray  # the rows that follow those
    runs: np.ndarray  # [R, 2] the first row and the length of each run, sorted by block
    first: np.ndarray  # [B + 1] each block's first run


class BlockCloud(CloudFacts):
    """The points of one cloud, and of its neighbours' margins, by block."""

    def __init__(
        self, name: str, chunks: Iterable[np.ndarray], names: tuple[str, ...], grid: float, tally: Tally
    ) -> None:
        """`chunks` come from `read_records` with the fields `names` and this `tally`. Context has the row −1."""
        self.name, self.grid, self.points, self.origin = name, grid, 0, np.full(3, _LATTICE_SHIFT * grid)
        # A stored point is x and y from its block's corner, z, the fields, and the bits of its row.
        self._memory = np.empty((MEMORY_BYTES // (4 * (len(names) + 4)), len(names) + 4), np.float32)
        self._disk, self._stored, runs = self._memory[:0], 0, []
        self._samples, self._stride = list[np.ndarray](), 1
        self._ranges = np.full((2, len(names)), [[np.inf], [-np.inf]])
        with ExitStack() as stack:
            spill = None
            for records, (stored, own_runs) in ordered_map(lambda one: (one, self._sorted(one)), chunks, 1):
                self._measure(records)
                if spill is None and self._stored + len(stored) > len(self._memory):
                    cache_dir().mkdir(parents=True, exist_ok=True)
                    self._memory = self._memory[: self._stored]
                    spill = stack.enter_context(tempfile.TemporaryFile(dir=cache_dir()))
                own_runs[:, 2] += self._stored
                runs.append(own_runs)
                self._keep(stored, spill)
            if spill:
                spill.flush()
                self._disk = np.asarray(np.memmap(spill, np.float32, "r")).reshape(-1, self._memory.shape[1])
        self.field_ranges, self.gaps = dict(zip(names, self._ranges.T.tolist(), strict=True)), dict(tally.gaps)
        self._index(np.concatenate(runs))

    def _sorted(self, records: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        stored, runs = _by_block(
            records["xyz"], records["fields"], records["row"], self.origin[0], self.grid * BLOCK_CELLS
        )
        if (far := np.abs(runs[:, :2]).max() * BLOCK_CELLS) >= MAX_CELLS_ACROSS:
            raise InputError(f"{self.name}: reaches {far * self.grid:.3g} m, too far for a grid of {self.grid} m")
        return stored, runs

    def _keep(self, stored: np.ndarray, spill: IO[bytes] | None) -> None:
        if spill:
            spill.write(stored.data)
        else:
            self._memory[self._stored : self._stored + len(stored)] = stored
        self._stored += len(stored)

    def _measure(self, records: np.ndarray) -> None:
        """Note the ranges of the cloud's own fields, and keep evenly spaced points as a sample.

        The sample includes the context, so that small files which adjoin scale their intensity alike.
        """
        if records["row"][0] >= 0:  # a chunk is all context, or none
            _extend_ranges(self._ranges, records["fields"])
            self.points += len(records)
        self._samples.append(records[-self._stored % self._stride :: self._stride].copy())
        while self._stored + len(records) > 2 * _SAMPLE_POINTS * self._stride:
            self._samples, self._stride = [np.concatenate(self._samples)[::2]], 2 * self._stride

    def _index(self, runs: np.ndarray) -> None:
        runs = runs[np.lexsort((runs[:, 1], runs[:, 0]))]
        first = np.flatnonzero(np.r_[True, (runs[1:, :2] != runs[:-1, :2]).any(axis=1)])
        self._store = _Store(self._memory, self._disk, runs[:, 2:4].copy(), np.r_[first, len(runs)])
        self.blocks = runs[first, :2]  # [B, 2] lattice coordinates, sorted
        self.sizes, self.own_sizes = np.add.reduceat(runs[:, 3:], first).T  # [B] all points, and the cloud's own

    @property
    def in_memory(self) -> bool:
        """Whether no point had to go to disk."""
        return not len(self._disk)

    @property
    def sample(self) -> np.ndarray:
        sample = np.concatenate(self._samples)
        return records_of(sample["xyz"] - self.origin[None], sample["fields"])

    def points_near(self, place: np.ndarray, radius: float) -> float:
        low, high = ((place[:2] + side) // (self.grid * BLOCK_CELLS) for side in (-radius, radius))
        corner = np.r_[low * self.grid * BLOCK_CELLS, 0]
        offsets = self.gather(self.within(low, high), corner)[0] - (place - corner)[None]
        return int((np.einsum("ij,ij->i", offsets, offsets) <= radius**2).sum())

    def within(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """Return the numbers of the blocks whose coordinates lie from `low` [2] to `high` [2]."""
        start, stop = np.searchsorted(self.blocks[:, 0], [low[0], high[0] + 1])
        along = self.blocks[start:stop, 1]
        return start + np.flatnonzero((low[1] <= along) & (along <= high[1]))

    def _corners(self, blocks: np.ndarray, origin: np.ndarray) -> np.ndarray:
        corners = np.pad(self.blocks[blocks] * (self.grid * BLOCK_CELLS), ((0, 0), (0, 1)))
        return (corners - origin[None]).astype(np.float32)

    def gather(self, blocks: np.ndarray, origin: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the points [n, 3] of `blocks`, measured from `origin`, with their fields [n, F] and rows [n]."""
        found = _gather(self._store, blocks, self._corners(blocks, origin), self.sizes[blocks].sum())
        mapped.release(self._disk)
        return found

    def lowest_points(self, blocks: np.ndarray, origin: np.ndarray) -> np.ndarray:
        """Return the lowest point [n, 3] of each `SURROUND_PIXEL` square of `blocks`, measured from `origin`."""
        found = _lowest(self._store, blocks, self._corners(blocks, origin), self.grid * SURROUND_PIXEL)
        mapped.release(self._disk)
        return found

    def cell_counts(self) -> np.ndarray:
        """Count about how many cells each block has on each of `LEVELS` grids that double: [B, LEVELS]."""

        def counted(blocks: np.ndarray) -> np.ndarray:
            counts = _cell_counts(self._store, blocks, self.grid)
            mapped.release(self._disk)
            return counts

        return np.concatenate(list(ordered_map(counted, self._portions())))

    def _portions(self) -> Iterator[np.ndarray]:
        edges = np.flatnonzero(np.diff(np.cumsum(self.sizes) >> 20)) + 1
        return iter(np.split(np.arange(len(self.blocks)), edges))


@kernel
def _extend_ranges(ranges: np.ndarray, fields: np.ndarray) -> None:
    for column in range(fields.shape[1]):
        low, high = ranges[0, column], ranges[1, column]
        for i in range(len(fields)):
            low, high = min(low, fields[i, column]), max(high, fields[i, column])
        ranges[0, column], ranges[1, column] = low, high


@kernel
def _by_block(
    xyz: np.ndarray, fields: np.ndarray, rows: np.ndarray, shift: float, side: float
) -> tuple[np.ndarray, np.ndarray]:
    """The stored points, and for each block its x, y, first stored point, number of points and of own points."""
    slots = np.full(1 << int(np.ceil(np.log2(2 * len(xyz) + 1))), -1, np.int32)
    runs, block_of, count, block = np.empty((len(xyz), 5), np.int64), np.empty(len(xyz), np.int32), 0, -1
    for i in range(len(xyz)):
        x, y = np.int64(np.floor((xyz[i, 0] - shift) / side)), np.int64(np.floor((xyz[i, 1] - shift) / side))
        if block < 0 or runs[block, 0] != x or runs[block, 1] != y:  # most points follow one of the same block
            slot = hash_slot(slots, runs, x, y, 0)
            if slots[slot] < 0:
                slots[slot], runs[count, 0], runs[count, 1], runs[count, 2:] = count, x, y, 0
                count += 1
            block = slots[slot]
        block_of[i] = block
        runs[block, 3] += 1
        runs[block, 4] += rows[i] >= 0
    runs = runs[:count].copy()
    places = np.cumsum(runs[:, 3]) - runs[:, 3]
    runs[:, 2], stored = places, np.empty((len(xyz), fields.shape[1] + 4), np.float32)
    bits = stored.view(np.int32)
    for i in range(len(xyz)):
        block = block_of[i]
        at = places[block]
        places[block] += 1
        stored[at, 0] = xyz[i, 0] - runs[block, 0] * side - shift
        stored[at, 1] = xyz[i, 1] - runs[block, 1] * side - shift
        stored[at, 2], bits[at, stored.shape[1] - 1] = xyz[i, 2] - shift, rows[i]
        for column in range(fields.shape[1]):
            stored[at, 3 + column] = fields[i, column]
    return stored, runs


@inlined
def _run(store: _Store, run: int) -> np.ndarray:
    start, length, held = store.runs[run, 0], store.runs[run, 1], len(store.memory)
    return store.memory[start : start + length] if start < held else store.disk[start - held : start - held + length]


@kernel
def _gather(
    store: _Store, blocks: np.ndarray, corners: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    points, fields = np.empty((count, 3), np.float32), np.empty((count, store.memory.shape[1] - 4), np.float32)
    rows, at = np.empty(count, np.float32), 0
    for number, block in enumerate(blocks):
        for run in range(store.first[block], store.first[block + 1]):
            stored = _run(store, run)
            for i in range(len(stored)):
                for axis in range(3):
                    points[at, axis] = stored[i, axis] + corners[number, axis]
                for column in range(fields.shape[1]):
                    fields[at, column] = stored[i, 3 + column]
                rows[at] = stored[i, stored.shape[1] - 1]
                at += 1
    return points, fields, rows.view(np.int32)


@kernel
def _lowest(store: _Store, blocks: np.ndarray, corners: np.ndarray, pixel: float) -> np.ndarray:
    lowest = np.full((len(blocks), _SQUARES**2, 3), np.float32(np.inf))
    for number, block in enumerate(blocks):
        for run in range(store.first[block], store.first[block + 1]):
            stored = _run(store, run)
            for i in range(len(stored)):
                square = int(stored[i, 0] / pixel) % _SQUARES * _SQUARES + int(stored[i, 1] / pixel) % _SQUARES
                if stored[i, 2] + corners[number, 2] < lowest[number, square, 2]:
                    for axis in range(3):
                        lowest[number, square, axis] = stored[i, axis] + corners[number, axis]
    found = lowest.reshape(-1, 3)
    return found[found[:, 2] < np.inf]


@kernel
def _cell_counts(store: _Store, blocks: np.ndarray, grid: float) -> np.ndarray:
    """A column of cells is a word with a bit for each, so cells that lie 64 apart count as one."""
    counts, one = np.zeros((len(blocks), LEVELS), np.int32), np.uint64(1)
    for number, block in enumerate(blocks):
        columns = np.zeros((LEVELS, BLOCK_CELLS, BLOCK_CELLS), np.uint64)
        for run in range(store.first[block], store.first[block + 1]):
            stored = _run(store, run)
            for i in range(len(stored)):
                x, y = int(stored[i, 0] / grid) % BLOCK_CELLS, int(stored[i, 1] / grid) % BLOCK_CELLS
                z = int(np.floor(stored[i, 2] / grid))
                for level in range(LEVELS):
                    bit = one << np.uint64((z >> level) & 63)
                    if columns[level, x >> level, y >> level] & bit:
                        break  # so the coarser cells are counted too
                    columns[level, x >> level, y >> level] |= bit
                    counts[number, level] += 1
    return counts
