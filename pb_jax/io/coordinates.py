"""Refuses coordinates that are valid numbers, yet would be labelled wrongly: degrees, coarse steps, another up axis."""

from collections.abc import Iterable, Iterator

import numpy as np

from pb_jax.errors import InputError
from pb_jax.io import units
from pb_jax.io.cloud import PointCloud

_SAMPLE_POINTS, _FEWEST_POINTS = 10_000, 200
_NEIGHBORS = 16
_HARMLESS_STEP = 0.05  # metres, about the finest grid that a model uses
_HARMFUL_STEP = 0.19  # metres; airborne scores held at 0.125 and fell at 0.25
_SMALLEST_TERRAIN = 10.0  # metres across; anything smaller may be an object or a room's wall


def check_not_degrees(name: str, xyz: np.ndarray) -> None:
    """Refuse stored coordinates [n, 3] that have the range of angles, and heights out of all proportion to them."""
    sample = _sample(xyz)
    if len(sample) < 10 or np.abs(sample[:, :2]).max() > 360:
        return
    *sides, height = _extent(sample)
    if min(sides) > 0 and height > max(sides) * (100 if max(sides) < 0.1 else 500):
        raise units.unusable(name, f"{max(sides):.2g} wide and {height:.3g} high, so they seem to be {units.DEGREES}")


def check_steps(name: str, xyz: np.ndarray, axes: str) -> None:
    """Refuse points [n, 3], in metres, that were rounded to steps which are coarse beside their spacing.

    `axes` holds the input's name for each column. A raster or a voxel grid, whose points lie a step apart, passes.
    """
    sample = _sample(xyz)
    if len(sample) < _FEWEST_POINTS:
        return
    steps = [_step(values) for values in sample.T]
    step, axis = max(steps), int(np.argmax(steps))
    if step <= _HARMLESS_STEP:
        return
    from scipy.spatial import KDTree

    tree = KDTree(xyz[xyz.any(axis=1)], balanced_tree=False, compact_nodes=False)
    distances, _ = tree.query(sample[:: len(sample) // _FEWEST_POINTS], [2, _NEIGHBORS + 1])
    spacing = np.median(distances[:, 1]) * np.sqrt(np.pi / _NEIGHBORS)
    if step > max(0.6 * spacing, min(2 * spacing, _HARMFUL_STEP)) and np.mean(distances[:, 0] < step / 2) > 0.1:
        size = np.median(np.abs(sample[:, axis]))
        cause = (
            f"32-bit floats, here or in an earlier file, hold no finer steps near {size:,.0f} m"
            if 2**22 < size / step < 2**24
            else "the coordinates were stored with too few decimals or too large a scale"
        )
        raise InputError(
            f"{name}: {axes[axis]} comes in steps of {step:.3g} m, too coarse for points {spacing:.2g} m apart, since "
            f"{cause}; export the original again as LAS, with 64-bit floats, or with an offset subtracted"
        )


def with_z_up(name: str, chunks: Iterable[PointCloud]) -> Iterator[PointCloud]:
    """Pass on the chunks, in metres, and refuse them at the end if their ground lies across x or y."""
    sample, stride = np.empty((0, 3)), 1
    for chunk in chunks:
        while len(sample) + len(chunk) // stride > 2 * _SAMPLE_POINTS:
            sample, stride = sample[::2], 2 * stride
        sample = np.vstack([sample, chunk.xyz[::stride]])
        yield chunk
    sample = _sample(sample)
    for axis in (1, 0):
        if len(sample) >= _FEWEST_POINTS and _has_ground_across(sample, axis):
            raise InputError(
                f"{name}: {'xy'[axis]} seems to point up, but the model needs to be told: give --up {'xy'[axis]}, or "
                f"--up=-{'xy'[axis]} if it points down. If z does point up, as in a scan of a facade, give --up z"
            )


def centre(xyz: np.ndarray) -> np.ndarray:
    """Return a place [3] among the points [n, 3], whatever their outliers."""
    return np.median(sample, axis=0) if len(sample := _sample(xyz)) else xyz[0]


def _sample(xyz: np.ndarray) -> np.ndarray:
    sample = xyz[:: max(1, len(xyz) // _SAMPLE_POINTS)]
    return sample[sample.any(axis=1)]  # scanners store a missed ray as 0, 0, 0


def _extent(points: np.ndarray) -> np.ndarray:
    """Return the size along each axis, [3], without outliers."""
    return np.ptp(np.percentile(points, [1, 99], axis=0), axis=0)


def _step(values: np.ndarray) -> float:
    """Return the step in which `values` come, or 0 if they have none."""
    gaps = np.diff(np.unique(values))
    if not len(gaps):
        return 0.0
    step = float(np.quantile(gaps, 0.25, method="lower"))
    # A few levels are more likely a few planes, unless the numbers have run out of digits.
    enough = len(gaps) >= 8 or np.abs(values).min() > 1e5 * step
    return step if enough and np.isclose(gaps, step, rtol=0.01).mean() > 0.5 else 0.0


def _has_ground_across(points: np.ndarray, axis: int) -> bool:
    """Return whether far more points lie on a wide outer surface across `axis` than on a floor across z."""
    extent = _extent(points)
    sides = np.delete(extent, axis)
    if sides.min() < _SMALLEST_TERRAIN:
        return False
    cell = np.sqrt(sides.prod()) / 24
    depth = min(cell / 2, extent[axis] / 10)
    ground = max(_floor_share(side, axis, cell, depth) for side in (points, -points))
    # In a thin slice of a forest, a quarter of the points lie at a face by chance.
    least = 0.15 if extent[axis] > _SMALLEST_TERRAIN else 0.3
    return ground > max(least, 2.5 * _floor_share(points, 2, cell, depth))


def _floor_share(points: np.ndarray, axis: int, cell: float, depth: float) -> float:
    """Return the share of points within `depth` of the lowest along `axis` in their column, those lowest aside."""
    across = np.floor(np.delete(points, axis, axis=1) / cell)
    _, column = np.unique(across[:, 0] + 1j * across[:, 1], return_inverse=True)
    lowest = np.full(column.max() + 1, np.inf)
    np.minimum.at(lowest, column, points[:, axis])
    near = np.count_nonzero(points[:, axis] - lowest[column] <= depth)
    return (near - len(lowest)) / max(len(points) - len(lowest), 1)
