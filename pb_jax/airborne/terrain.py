"""The ground under roofs, found from a whole cloud. A crop in the middle of a wide roof cannot tell it from a field.

The lowest points of a coarse raster form patches, parted by walls. A patch that looks down on its surroundings is
peeled off, again and again, and the ground is drawn through what remains.
"""

from typing import NamedTuple

import numpy as np

from pb_jax.geometry.components import connected_components
from pb_jax.geometry.grid import assign_cells

STOREY = 2.0  # metres: the least height of a roof
_WALL = 1.0  # metres between adjacent pixels, beyond the slope on either side
_GAP_SLOPE = 0.1  # how steeply unseen ground may fall without counting as a drop
_LEAST_PIXELS = 4  # a smaller patch is noise, foliage or a chimney
_LARGEST_ROOF = 100_000  # m²
_DOWNHILL = 1 / 3  # of a roof's outline, net of where it looks up. In a tile's corner a roof has a half
_ROUNDS = 8


class _Pairs(NamedTuple):
    """Pixels that follow each other along a row or column, with nothing between."""

    first: np.ndarray  # [n]
    second: np.ndarray  # [n]
    steps: np.ndarray  # [n] pixels from one to the other


class _Raster:
    """A raster that stores only its occupied pixels [P, 2], so that a long corridor costs no more than a square."""

    def __init__(self, pixels: np.ndarray) -> None:
        self.pixels = pixels
        self.orders = [np.lexsort((pixels[:, axis], pixels[:, 1 - axis])) for axis in (0, 1)]

    def pairs(self, among: np.ndarray) -> _Pairs:
        """Return the pairs of pixels in the mask `among`, line by line, first along x and then along y."""
        found = []
        for axis, order in enumerate(self.orders):
            rows = order[among[order]]
            apart = np.diff(self.pixels[rows], axis=0)
            in_line = apart[:, 1 - axis] == 0
            found.append((rows[:-1][in_line], rows[1:][in_line], apart[in_line, axis]))
        return _Pairs(*map(np.concatenate, zip(*found, strict=True)))


def lowest_points(points: np.ndarray, size: float) -> np.ndarray:
    """Return the middle of each occupied pixel and the least z in it, [P, 3]. Stacked results may be passed again."""
    pixel_of_point, pixels = assign_cells(points * np.array([[1.0, 1.0, 0.0]]), size)
    lowest = np.full(len(pixels), np.inf)
    np.minimum.at(lowest, pixel_of_point, points[:, 2])
    return np.column_stack([(pixels[:, :2] + 0.5) * size, lowest])


def ground_under_roofs(lowest: np.ndarray, size: float) -> np.ndarray:
    """Return the rows of `lowest_points` that lie under or beside something raised, with the z of the ground."""
    raster, z = _Raster(np.floor(lowest[:, :2] / size).astype(np.int64)), lowest[:, 2]
    pairs = raster.pairs(np.ones(len(z), bool))
    ground = _interpolated(raster, z, _peeled(raster, z, _patches(pairs, z, size), size))
    raised = z - ground > STOREY
    # At a roof's edge, the lowest point of a pixel lies on the ground beside it.
    wanted = raised.copy()
    wanted[pairs.first[raised[pairs.second]]] = wanted[pairs.second[raised[pairs.first]]] = True
    return np.column_stack([lowest[wanted, :2], ground[wanted]])


def _patches(pairs: _Pairs, z: np.ndarray, size: float) -> np.ndarray:
    """Label the pixels [P], alike for all between which there is a way without a wall."""
    rise = z[pairs.second] - z[pairs.first]
    slope, joined = rise / pairs.steps, pairs.second[:-1] == pairs.first[1:]
    before, after = np.r_[0, slope[:-1] * joined], np.r_[slope[1:] * joined, 0]
    hillside = np.maximum(np.minimum(before * np.sign(rise), after * np.sign(rise)), 0) * pairs.steps
    smooth = np.abs(rise) - hillside < _WALL + _GAP_SLOPE * size * (pairs.steps - 1)
    return connected_components(len(z), pairs.first[smooth], pairs.second[smooth])


def _peeled(raster: _Raster, z: np.ndarray, patch: np.ndarray, size: float) -> np.ndarray:
    """Return which pixels [P] are ground: those left when roofs have been peeled off."""

    def total(rows: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        return np.bincount(patch[rows], weights, len(z))

    area = total(np.arange(len(z)))
    remains = area[patch] >= _LEAST_PIXELS
    # What is peeled off at the cloud's rim stays in sight, or a terraced hillside would go, step after step.
    rim = remains & (np.bincount(np.concatenate(raster.pairs(remains)[:2]), minlength=len(z)) < 4)
    for _ in range(_ROUNDS):
        first, second, steps = raster.pairs(remains | rim)
        rise, inner = z[second] - z[first], patch[first] == patch[second]
        gap = size * (steps - 1) * remains[np.where(rise > 0, second, first)]
        up = np.sign(rise) * (np.abs(rise) > STOREY + _GAP_SLOPE * gap)
        outline = 4 * area - 2 * total(first[inner])
        roofs = (total(second, up) - total(first, up) > _DOWNHILL * outline) & (area * size**2 < _LARGEST_ROOF)
        if not (roofs & remains).any():  # a patch has the number of one of its pixels
            break
        remains &= ~roofs[patch]
    return remains


def _interpolated(raster: _Raster, z: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Interpolate z [P] from the nearest `known` pixel in each of four directions, never above the pixel's own."""
    sums, weights = np.zeros(len(z)), np.zeros(len(z))
    for axis, order in enumerate(raster.orders):
        for rows in (order, order[::-1]):
            last = rows[np.maximum.accumulate(np.where(known[rows], np.arange(len(z)), 0))]
            apart = np.abs(raster.pixels[rows] - raster.pixels[last])
            weight = (known[last] & (apart[:, 1 - axis] == 0)) / np.maximum(apart[:, axis], 1)
            sums[rows] += weight * z[last]
            weights[rows] += weight
    return np.minimum(np.divide(sums, weights, out=z.copy(), where=weights > 0), z)
