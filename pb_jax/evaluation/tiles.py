"""Cuts a stored scene into tiles that fit in memory, each with the cells around it."""

from collections.abc import Iterator

import numpy as np

from pb_jax.geometry.halving import in_box, median_cut, split_into_tiles
from pb_jax.scenes.scene import BLOCK_CELLS, Scene

TILE_CELLS = 1_000_000

# Consecutive cells of one vertical block. A scene is stored by block, so there is about one run for each.
_RUN = np.dtype([("block", "i8", (2,)), ("start", "i8"), ("count", "i8")])


def scene_tiles(scene: Scene) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield each tile's rows [n], ascending, and which of them [n] are its own. Every cell is one tile's own.

    The others are all the cells within one block of those. No square of the scene's grid is split between tiles.
    """
    if len(scene) <= TILE_CELLS:
        yield np.arange(len(scene)), np.ones(len(scene), bool)
        return
    runs = _runs(scene)
    blocks, sizes = runs["block"], runs["count"]
    for part, box in split_into_tiles(blocks, 1, lambda r, box: median_cut(blocks[r], sizes[r], box, TILE_CELLS)):
        counts = sizes[part]
        shifts = np.repeat(runs["start"][part] - (np.cumsum(counts) - counts), counts)
        yield np.arange(counts.sum()) + shifts, np.repeat(in_box(blocks[part], box), counts)


def _runs(scene: Scene) -> np.ndarray:
    found = []
    for rows, cells in scene.cell_chunks():
        blocks = np.floor(cells["point"][:, :2] / scene.grid).astype(np.int64) // BLOCK_CELLS
        first = np.flatnonzero(np.r_[True, (blocks[1:] != blocks[:-1]).any(axis=1)])
        runs = np.empty(len(first), _RUN)
        runs["block"], runs["start"] = blocks[first], rows.start + first
        runs["count"] = np.diff(first, append=len(blocks))
        found.append(runs)
    return np.concatenate(found)
