"""Cuts a stored scene into tiles that fit in memory, each with the cells around it."""

from collections.abc import Iterator

import numpy as np

from pb_jax.scenes.scene import BLOCK_CELLS, Scene

TILE_CELLS = 1_000_000

# Consecutive cells of one vertical block. A scene is stored by block, so there is about one run for each.
_RUN = np.dtype([("block", "i8", (2,)), ("start", "i8"), ("count", "i8"), ("own", "?")])


def scene_tiles(scene: Scene) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields each tile's rows [n], ascending, and which of them [n] are its own. Every cell is one tile's own.

    The others are all the cells within one block of those. No square of the scene's grid is split between tiles.
    """
    if len(scene) <= TILE_CELLS:
        yield np.arange(len(scene)), np.ones(len(scene), bool)
        return
    for runs in _halved(_runs(scene)):
        counts = runs["count"]
        before = np.cumsum(counts) - counts
        yield np.arange(counts.sum()) + np.repeat(runs["start"] - before, counts), np.repeat(runs["own"], counts)


def _runs(scene: Scene) -> np.ndarray:
    found = []
    for rows, cells in scene.cell_chunks():
        blocks = np.floor(cells["point"][:, :2] / scene.grid).astype(np.int64) // BLOCK_CELLS
        first = np.flatnonzero(np.r_[True, (blocks[1:] != blocks[:-1]).any(axis=1)])
        runs = np.ones(len(first), _RUN)
        runs["block"], runs["start"] = blocks[first], rows.start + first
        runs["count"] = np.diff(first, append=len(blocks))
        found.append(runs)
    return np.concatenate(found)


def _halved(runs: np.ndarray) -> Iterator[np.ndarray]:
    """Splits along the longer side until a part's own cells fit, or lie in a single block."""
    own = runs[runs["own"]]
    sides = np.ptp(own["block"], axis=0)
    if own["count"].sum() <= TILE_CELLS or not sides.any():
        yield runs
        return
    along = runs["block"][:, sides.argmax()]
    last = np.quantile(along[runs["own"]], 0.5, weights=own["count"], method="inverted_cdf")
    last = min(last, along[runs["own"]].max() - 1)  # of the lower half
    for beyond in (along - last, last + 1 - along):  # [runs] blocks past the half's edge
        half = runs[beyond <= 1]
        half["own"] &= beyond[beyond <= 1] <= 0
        yield from _halved(half)
