"""Splits points in the plane into overlapping tiles, by halving again and again.

A tile's box is [[x0, y0], [x1, y1]], the upper ends excluded. The boxes of all tiles cover the plane once.
"""

from collections.abc import Callable, Iterator

import numpy as np

WHOLE_PLANE = np.array([[-np.inf, -np.inf], [np.inf, np.inf]])

Cut = tuple[int, float] | None  # the axis and the coordinate at which to halve a tile, or None to keep it whole


def split_into_tiles(
    xy: np.ndarray, margin: float, choose_cut: Callable[[np.ndarray, np.ndarray], Cut]
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield each tile's rows of `xy` [N, 2], ascending, and its box. The rows reach `margin` beyond the box.

    `choose_cut(rows, box)` decides whether and where a tile is halved. Tiles without rows are left out.
    """
    pending = [(np.arange(len(xy)), WHOLE_PLANE)]
    while pending:
        rows, box = pending.pop()
        if len(rows) == 0:
            continue
        if (cut := choose_cut(rows, box)) is None:
            yield rows, box
            continue
        axis, at = cut
        along, low, high = xy[rows, axis], box.copy(), box.copy()
        low[1, axis] = high[0, axis] = at
        pending += [(rows[along >= at - margin], high), (rows[along < at + margin], low)]


def in_box(xy: np.ndarray, box: np.ndarray) -> np.ndarray:
    """Return whether each of `xy` [N, 2] lies in a tile's box, and not in its margin."""
    return np.logical_and.reduce((xy >= box[:1]) & (xy < box[1:]), axis=1)


def median_cut(blocks: np.ndarray, counts: np.ndarray, box: np.ndarray, limit: int) -> Cut:
    """Halve the longer side of `box` at the median of its points, unless they fit `limit` or lie in one block.

    `blocks` [N, 2] are the integer coordinates of grid squares, and `counts` [N] their numbers of points.
    """
    own = in_box(blocks, box)
    blocks, counts = blocks[own], counts[own]
    if counts.sum() <= limit or not (sides := np.ptp(blocks, axis=0)).any():
        return None
    along = blocks[:, sides.argmax()]
    return int(sides.argmax()), max(np.quantile(along, 0.5, weights=counts, method="inverted_cdf"), along.min() + 1)
