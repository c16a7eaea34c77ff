"""Cuts a cloud into tiles that each fill the network's batch, and chooses the shape of that batch."""

import math
from typing import NamedTuple

import numpy as np

from pb_jax.config import Settings
from pb_jax.geometry.halving import Cut, in_box, split_into_tiles
from pb_jax.scenes.blocks import LEVELS, BlockCloud

# Each shape is compiled once, so there are only a few: a size, and how much smaller each level is than the last.
_LEAST_CELLS, _SHRINKING = 4096, (3.2, 2.6, 2.0, 1.4, 1.0)
_FILL = 0.93  # what the plan aims at, since a cut can only fall between blocks
_MOST_BLOCKS_ACROSS = 256  # keeps a tile's raster small, and its coordinates exact in float32


class Tile(NamedTuple):
    """Some blocks that the network sees at once."""

    blocks: np.ndarray  # [n] their numbers in the cloud
    own: np.ndarray  # [n] false in the margin, whose points another tile labels


def capacities_for(cells: int, shrinking: float, levels: int) -> tuple[int, ...]:
    """Return the rows of each level in a batch with `cells` on level 0."""
    return tuple(32 * math.ceil(cells / shrinking**level / 32) for level in range(levels))


def plan_tiles(cloud: BlockCloud, settings: Settings, slack: float = 1.0) -> tuple[list[Tile], tuple[int, ...]]:
    """Return tiles that label each point of `cloud` once, and capacities that hold `slack` times each tile's cells."""
    margin, levels, own = settings.predict.margin, settings.model.levels, cloud.own_sizes > 0
    # Twice as far into adjoining files: a small file lies wholly near its edge, and for a large one it costs little.
    seen = cloud.within(cloud.blocks[own].min(axis=0) - 2 * margin, cloud.blocks[own].max(axis=0) + 2 * margin)
    blocks, counts = cloud.blocks[seen], slack * cloud.cell_counts()[seen, :levels]
    capacities = _cheapest(counts.sum(axis=0), settings.predict.max_points, levels)
    loads = counts / np.array([capacities[:LEVELS]])  # [blocks, levels] shares of a batch

    def choose_cut(rows: np.ndarray, box: np.ndarray) -> Cut:
        core, totals = rows[in_box(blocks[rows], box)], loads[rows].sum(axis=0)
        if not own[seen[core]].any():
            return None
        sides, load = np.ptp(blocks[core], axis=0), totals.max()
        if not sides.any() or (load <= 1 and sides.max() < _MOST_BLOCKS_ACROSS):
            return None
        # A cut adds margins, so a part holds less of its own than a batch does.
        side, weights = math.sqrt(len(rows) / max(load, 1)), loads[core, totals.argmax()]
        parts = max(math.ceil(weights.sum() / (_FILL * max(1 - 2 * margin / side, 0.3) ** 2)), 2)
        parts = 2 if load < 2 * _FILL - 4 * margin / side else parts
        along = blocks[core, sides.argmax()]
        at = np.quantile(along, parts // 2 / parts, weights=weights, method="inverted_cdf") + 1
        return int(sides.argmax()), min(at, along.max()) if load > 1 else (along.min() + along.max() + 1) // 2

    tiles = (Tile(seen[rows], in_box(blocks[rows], box)) for rows, box in split_into_tiles(blocks, margin, choose_cut))
    return [tile for tile in tiles if own[tile.blocks[tile.own]].any()], capacities


def _cheapest(cells: np.ndarray, most: int, levels: int) -> tuple[int, ...]:
    """Choose the shape in which a cloud with so many `cells` on each level takes the least padding."""
    sizes = [most >> halvings for halvings in range(32) if not halvings or most >> halvings >= _LEAST_CELLS]
    options = []
    for size, shrinking in ((size, shrinking) for size in sizes for shrinking in _SHRINKING):
        capacities = capacities_for(size, shrinking, levels)
        load = (cells / capacities[:LEVELS]).max()
        if load <= 1 or size == most:  # a cloud that needs several tiles gets the largest, which have least margin
            batches = 1 if load <= 1 else load / _FILL + 1
            options.append((batches * sum(capacities), capacities))
    return min(options)[1]
