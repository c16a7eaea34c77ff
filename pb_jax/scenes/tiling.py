"""Cuts a cloud that lies on disk, in any order, into tiles that fit in memory."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pb_jax.geometry.grid import assign_cells
from pb_jax.io.cloud import spans


@dataclass(frozen=True)
class _Split:
    """Blocks whose coordinate on `axis` is below `at` go to `low`. A side is a further split or a tile number."""

    axis: int
    at: int
    low: "_Split | int"
    high: "_Split | int"


def read_spill(spill: Path, dtype: np.dtype) -> Iterator[np.ndarray]:
    """The records of a headerless file, in chunks."""
    for rows in spans(spill.stat().st_size // dtype.itemsize):
        yield np.fromfile(spill, dtype, rows.stop - rows.start, offset=rows.start * dtype.itemsize)


def tiles(
    spill: Path, dtype: np.dtype, blocks_of: Callable[[np.ndarray], np.ndarray], max_points: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields each tile's records and its own blocks as [[x0, y0], [x1, y1]], the upper ends excluded.

    A tile also holds one ring of blocks around its own, as context. `blocks_of(records)` is [n, 2] integer.
    """
    everything = np.array([[np.iinfo(np.int64).min] * 2, [np.iinfo(np.int64).max] * 2])
    if spill.stat().st_size // dtype.itemsize <= max_points:
        yield np.fromfile(spill, dtype), everything
        return

    occupied: np.ndarray = np.empty((0, 2), np.int64)
    counts: np.ndarray = np.empty(0)
    for records in read_spill(spill, dtype):
        blocks = np.vstack([occupied, blocks_of(records)])
        block_of_row, coordinates = assign_cells(np.pad(blocks, ((0, 0), (0, 1))).astype(np.float64), 1.0)
        counts = np.bincount(block_of_row, np.concatenate([counts, np.ones(len(records))]))
        occupied = coordinates[:, :2]

    bounds: list[np.ndarray] = []
    tree = _plan(occupied, counts, everything, max_points, bounds)
    paths = [spill.with_name(f"tile-{number}") for number in range(len(bounds))]
    for records in read_spill(spill, dtype):
        for number, rows in _distribute(tree, blocks_of(records), np.arange(len(records))):
            with paths[number].open("ab") as stream:
                stream.write(records.take(rows).data)
    spill.unlink()
    for path, own in zip(paths, bounds, strict=True):
        yield np.fromfile(path, dtype), own
        path.unlink()


def _plan(
    blocks: np.ndarray, counts: np.ndarray, own: np.ndarray, max_points: int, bounds: list[np.ndarray]
) -> _Split | int:
    """Halves the points along the longer side until they fit, and appends each tile to `bounds`."""
    if counts.sum() <= max_points or len(blocks) == 1:
        bounds.append(own)
        return len(bounds) - 1
    axis = int(np.ptp(blocks, axis=0).argmax())
    along = blocks[:, axis]
    at = max(int(np.quantile(along, 0.5, weights=counts, method="inverted_cdf")), int(along.min()) + 1)
    low, high, below = own.copy(), own.copy(), along < at
    low[1, axis] = high[0, axis] = at
    return _Split(
        axis,
        at,
        _plan(blocks[below], counts[below], low, max_points, bounds),
        _plan(blocks[~below], counts[~below], high, max_points, bounds),
    )


def _distribute(node: _Split | int, blocks: np.ndarray, rows: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    if len(rows) == 0:
        return
    if isinstance(node, int):
        yield node, rows
        return
    along = blocks[rows, node.axis]
    yield from _distribute(node.low, blocks, rows[along <= node.at])
    yield from _distribute(node.high, blocks, rows[along >= node.at - 1])
