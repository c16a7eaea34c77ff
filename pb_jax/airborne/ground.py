"""Each point's height above the ground that a model has predicted.

The ground is a membrane through the ground points, on a raster, for a window of the cloud at a time. It spans roofs
and canopy as a triangulation does. The window's rim rests on planes through coarse samples of the whole cloud's
ground, which carry slopes on across wide gaps and past the cloud's edge.
"""

import bisect
from collections.abc import Iterator

import numpy as np

from pb_jax.geometry.grid import assign_cells, cell_means
from pb_jax.geometry.halving import Cut, median_cut, split_into_tiles
from pb_jax.geometry.jit import kernel
from pb_jax.geometry.knn import KDTree
from pb_jax.geometry.membrane import membrane, membrane_heights
from pb_jax.scenes.blocks import BlockCloud
from pb_jax.scenes.scene import BLOCK_CELLS
from pb_jax.system import mapped
from pb_jax.system.parallel import ordered_map

_WINDOW_POINTS, _WINDOW_BLOCKS = 1 << 20, 64  # the most in a window, and across it
_PIXEL_POINTS = 2  # in sparse clouds, pixels grow from one cell to four until they hold this many
_SCALES, _NEAREST = (1, 4, 16), 12  # a plane is fitted to so many samples of the ground at each spacing, in blocks
_GAP_BLOCKS = 24  # a window looks this far for the other side of a roof
_FAR_BLOCKS = 48  # a tile with no ground this near stands on its own lowest cell


class PredictedGround:
    """Collects the ground while a cloud is labelled, and then measures heights above it."""

    def __init__(self, cloud: BlockCloud, label: int) -> None:
        """`label` is the index of the ground's class."""
        self._cloud, self._label, self._side = cloud, label, cloud.grid * BLOCK_CELLS
        # Each holds an array [n, 3] for each tile, in metres from the cloud's origin.
        self._coarse, self._context, self._lowest = list[np.ndarray](), list[np.ndarray](), list[np.ndarray]()

    def add(self, cells: np.ndarray, labels: np.ndarray, in_context: np.ndarray) -> None:
        """Note a tile's `cells` [m, 3], their `labels` [m], and which [m] lie in other files. Any thread may."""
        ground = labels == self._label
        self._coarse.append(_one_in_each_square(cells[ground], self._side))
        self._context.append(cells[ground & in_context])
        self._lowest.append(cells[[cells[:, 2].argmin()]])

    def heights(self, labels: np.ndarray) -> np.ndarray:
        """Return the height [N] in metres of each of the cloud's points, given their `labels` [N]."""
        cloud, context = self._cloud, _sorted(self._context)
        coarse, lowest = _sorted(self._coarse), _sorted(self._lowest)
        if len(coarse):
            near = KDTree(_in_plan(coarse)).query(_in_plan(lowest), 1, _FAR_BLOCKS * self._side)[:, 0]
            lowest = lowest[near == len(coarse)]
        planes = _Planes(np.concatenate([coarse, lowest]), self._side)

        def measured(core: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            return self._window_heights(core, self._margin(core, coarse), labels, context, planes)

        heights = (np.zeros if cloud.in_memory else mapped.zeros)((cloud.points,), np.float32)
        for rows, values in ordered_map(measured, self._windows()):
            mapped.scatter(heights, rows, values)
        return heights

    def _windows(self) -> Iterator[np.ndarray]:
        """Yield the numbers of the blocks in each window."""
        own = np.flatnonzero(self._cloud.own_sizes)
        blocks, sizes = self._cloud.blocks[own], self._cloud.sizes[own]

        def choose_cut(rows: np.ndarray, box: np.ndarray) -> Cut:
            if (sides := np.ptp(blocks[rows], axis=0)).max() >= _WINDOW_BLOCKS:
                return int(sides.argmax()), blocks[rows, sides.argmax()].min() + sides.max() // 2 + 1
            return median_cut(blocks[rows], sizes[rows], box, _WINDOW_POINTS)

        return (own[rows] for rows, _ in split_into_tiles(blocks, 0, choose_cut))

    def _margin(self, core: np.ndarray, coarse: np.ndarray) -> np.ndarray:
        """Return the blocks with ground around those of `core`: next to them, or beyond a roof that reaches in."""
        cloud = self._cloud
        low, high = cloud.blocks[core].min(axis=0) - _GAP_BLOCKS, cloud.blocks[core].max(axis=0) + _GAP_BLOCKS
        near = cloud.within(low, high)
        places = tuple((cloud.blocks[near] - low[None]).T)
        present, ground, reached = np.zeros((3, *(high - low + 1)), bool)
        present[places] = reached[tuple((cloud.blocks[core] - low[None]).T)] = True
        seen = _in_blocks(coarse, low, high + 1, self._side)[:, :2] // self._side
        ground[tuple((seen - low[None]).T.astype(int))] = True
        spreading = reached.copy()
        for _ in range(_GAP_BLOCKS):
            wide = np.pad(spreading, 1)
            wide = wide[:-2] | wide[1:-1] | wide[2:]
            new = (wide[:, :-2] | wide[:, 1:-1] | wide[:, 2:]) & present & ~reached
            reached, spreading = reached | new, new & ~ground
            if not spreading.any():
                break
        return np.setdiff1d(near[(reached & ground)[places]], core)

    def _window_heights(
        self, core: np.ndarray, margin: np.ndarray, labels: np.ndarray, context: np.ndarray, planes: "_Planes"
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows [n] of the cloud's own points in the blocks `core`, and their heights [n]."""
        cloud, side, blocks = self._cloud, self._side, np.r_[core, margin]
        low, high = cloud.blocks[blocks].min(axis=0) - 1, cloud.blocks[blocks].max(axis=0) + 2
        nodes = np.moveaxis(np.mgrid[low[0] : high[0] + 1, low[1] : high[1] + 1], 0, -1) * side  # [X, Y, 2]
        rough = planes.at(nodes.reshape(-1, 2)).reshape(nodes.shape[:2])
        origin, count = np.r_[low * side, rough.mean()], cloud.sizes[core].sum()
        points, _, rows = cloud.gather(blocks, origin)
        ground = (mapped.gather(labels, np.maximum(rows, 0)) == self._label) & (rows >= 0)
        beside = _in_blocks(context, low, high, side) - origin[None]
        samples = np.concatenate([points.compress(ground, axis=0), beside.astype(np.float32)])

        halvings = int(np.clip(np.log2(count / len(core) / _PIXEL_POINTS) // 2, 2, 4))
        surface = membrane(samples, (rough - origin[2]).astype(np.float32), side, halvings)
        heights, own = membrane_heights(points[:count], surface, side / 2**halvings), rows[:count] >= 0
        return rows[:count][own], heights[own]


class _Planes:
    """The rough height of the ground anywhere: that of a plane through the `samples` [n, 3], the nearest foremost."""

    def __init__(self, samples: np.ndarray, side: float) -> None:
        self._side, self._scales = side, []
        for scale in _SCALES:
            samples = _one_in_each_square(samples, scale * side)
            self._scales.append((samples, KDTree(_in_plan(samples))))

    def at(self, xy: np.ndarray) -> np.ndarray:
        """Return the height [n] at `xy` [n, 2]."""
        places = _in_plan(xy)
        near = [samples[tree.query(places, min(_NEAREST, len(samples)))] for samples, tree in self._scales]
        return _plane_heights(np.concatenate(near, axis=1) - places[:, None], self._side)


@kernel
def _plane_heights(samples: np.ndarray, side: float) -> np.ndarray:
    """Fit a plane to each row of `samples` [n, k, 3], and return its height [n] at x = y = 0."""
    heights, weights = np.empty(len(samples)), np.empty(samples.shape[1])
    for row, near in enumerate(samples):
        total = x = y = z = xy = xz = yz = 0.0
        for i in range(len(near)):
            weights[i] = 1 / (near[i, 0] ** 2 + near[i, 1] ** 2 + side**2 / 4) ** 2
            total += weights[i]
            x, y, z = x + weights[i] * near[i, 0], y + weights[i] * near[i, 1], z + weights[i] * near[i, 2]
        x, y, z = x / total, y / total, z / total
        xx = yy = total * (side / 50) ** 2  # level along any direction in which the samples do not spread
        for i in range(len(near)):
            u, v, w = near[i, 0] - x, near[i, 1] - y, weights[i] * (near[i, 2] - z)
            xx, xy, yy = xx + weights[i] * u * u, xy + weights[i] * u * v, yy + weights[i] * v * v
            xz, yz = xz + u * w, yz + v * w
        heights[row] = z - ((xz * yy - yz * xy) * x + (yz * xx - xz * xy) * y) / (xx * yy - xy * xy)
    return heights


def _in_plan(points: np.ndarray) -> np.ndarray:
    return np.column_stack([points[:, :2], np.zeros(len(points))])


def _in_blocks(points: np.ndarray, low: np.ndarray, high: np.ndarray, side: float) -> np.ndarray:
    """Return those of the `_sorted` points [n, 3] that lie in the blocks from `low` [2] to before `high` [2]."""
    start, stop = (bisect.bisect_left(points, end[0], key=lambda point: point[0] // side) for end in (low, high))
    along = points[start:stop, 1] // side
    return points[start:stop][(low[1] <= along) & (along < high[1])]


def _one_in_each_square(points: np.ndarray, side: float) -> np.ndarray:
    """Return the mean [m, 3] of the `points` [n, 3] in each square of a grid in plan."""
    square, coordinates = assign_cells(_in_plan(points), side)
    return cell_means(points, square, len(coordinates))


def _sorted(parts: list[np.ndarray]) -> np.ndarray:
    """Join the tiles' points by x, in an order that does not depend on which thread came first."""
    points = np.concatenate(parts)
    return points[np.lexsort(points.T[::-1])]
