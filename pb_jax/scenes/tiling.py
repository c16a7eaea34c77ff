"""Cuts a cloud that lies on disk, in any order, into tiles that fit in memory."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from pb_jax.geometry.grid import assign_cells
from pb_jax.geometry.halving import WHOLE_PLANE, Cut, median_cut, split_into_tiles
from pb_jax.io.cloud import spans


def read_spill(spill: Path, dtype: np.dtype) -> Iterator[np.ndarray]:
    """Yield the records of a scratch file without a header, in chunks."""
    for rows in spans(spill.stat().st_size // dtype.itemsize):
        yield np.fromfile(spill, dtype, rows.stop - rows.start, offset=rows.start * dtype.itemsize)


def tiles(
    spill: Path, dtype: np.dtype, blocks_of: Callable[[np.ndarray], np.ndarray], max_points: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield each tile's records and its box of blocks, [[x0, y0], [x1, y1]] with the upper ends excluded.

    A tile also holds one ring of blocks around its box, as context. `blocks_of(records)` is [n, 2] integer.
    """
    if spill.stat().st_size // dtype.itemsize <= max_points:
        yield np.fromfile(spill, dtype), WHOLE_PLANE
        return

    occupied: np.ndarray = np.empty((0, 2), np.int64)
    counts: np.ndarray = np.empty(0)
    for records in read_spill(spill, dtype):
        blocks = np.vstack([occupied, blocks_of(records)])
        block_of_row, coordinates = assign_cells(np.pad(blocks, ((0, 0), (0, 1))).astype(np.float64), 1.0)
        counts = np.bincount(block_of_row, np.concatenate([counts, np.ones(len(records))]))
        occupied = coordinates[:, :2]

    # The cuts are chosen once, from the counts, and then repeated on each chunk.
    cuts: dict[bytes, Cut] = {}

    def choose_cut(rows: np.ndarray, box: np.ndarray) -> Cut:
        return cuts.setdefault(box.tobytes(), median_cut(occupied[rows], counts[rows], box, max_points))

    boxes = [box for _, box in split_into_tiles(occupied, 1, choose_cut)]
    paths = {box.tobytes(): spill.with_name(f"tile-{number}") for number, box in enumerate(boxes)}
    for records in read_spill(spill, dtype):
        for rows, box in split_into_tiles(blocks_of(records), 1, lambda _, box: cuts[box.tobytes()]):
            with paths[box.tobytes()].open("ab") as stream:
                stream.write(records.take(rows).data)
    spill.unlink()
    for path, box in zip(paths.values(), boxes, strict=True):
        yield np.fromfile(path, dtype), box
        path.unlink()
