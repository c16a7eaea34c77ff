"""An oblique view of a cloud: which point each pixel shows. Found once, then painted once per panel."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

AZIMUTH, ELEVATION = np.radians(35), np.radians(38)
CEILING = 0.92  # the share of a room's height that a cutaway keeps
_MAX_RADIUS = 9  # pixels, of the disc drawn for a point


@dataclass(frozen=True)
class Raster:
    """Which point each pixel of a picture shows."""

    point: np.ndarray  # [H, W] index of the point shown, or -1
    shade: np.ndarray  # [H, W] brightness in 0..1, lower behind an edge
    drawn: np.ndarray  # [M] indices of the points that were not cut away, hidden behind others or not

    def paint(self, colours: np.ndarray) -> np.ndarray:
        """Return the picture [H, W, 3] of per-point colours [N, 3] in 0..1, on white."""
        return np.where(self.point[..., None] < 0, 1.0, colours[self.point] * self.shade[..., None])


def project(xyz: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return how far right, down and deep [N] the viewer sees points or vectors [N, 3]."""
    right, away = _on_floor(xyz)
    down = -away * np.sin(ELEVATION) - xyz[:, 2] * np.cos(ELEVATION)
    return right, down, away * np.cos(ELEVATION) - xyz[:, 2] * np.sin(ELEVATION)


def _on_floor(xyz: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    x, y, _ = xyz.T
    return x * np.cos(AZIMUTH) - y * np.sin(AZIMUTH), x * np.sin(AZIMUTH) + y * np.cos(AZIMUTH)


def without_strays(xyz: np.ndarray) -> np.ndarray:
    """Return a mask [N] of all points [N, 3] but far strays, which would shrink the rest to a dot."""
    low, high = np.quantile(xyz, (0.005, 0.995), axis=0)
    margin = (high - low).max() / 2
    return ((xyz >= low - margin) & (xyz <= high + margin)).all(axis=1)


def rasterize(xyz: np.ndarray, shape: tuple[int, int], cutaway: bool) -> Raster:
    """Project points [N, 3] (metres, z up) into `shape` = (rows, columns), less the rows that stay empty."""
    shown, spacing = np.flatnonzero(without_strays(xyz)), point_spacing(xyz)
    xyz = xyz - xyz[shown].min(axis=0)
    if cutaway:
        shown = shown[_interior(*_on_floor(xyz[shown]), xyz[shown, 2], spacing)]
    right, down, depth = project(xyz)
    shown = shown[np.argsort(depth[shown])]

    screen = np.stack([down[shown], right[shown]], axis=1)  # [M, 2] metres
    screen -= (screen.min(axis=0) + screen.max(axis=0)) / 2
    frame = np.array(shape) - 2 * (_MAX_RADIUS + 1)
    scale = (frame / np.maximum(np.ptp(screen, axis=0), 1e-9)).min()  # pixels per metre
    row, column = (screen * scale + np.array(shape) / 2).astype(int).T

    # Points are sorted near to far, so a pixel shows the lowest rank among the discs that cover it.
    centres = np.full(shape, len(shown), np.int32)
    np.minimum.at(centres, (row, column), np.arange(len(shown), dtype=np.int32))
    radius = np.clip(0.9 * spacing * scale, 1, _MAX_RADIUS)
    offsets = np.indices((2 * _MAX_RADIUS + 1,) * 2).reshape(2, -1).T - _MAX_RADIUS
    rank = centres.copy()
    for offset in offsets[np.hypot(*offsets.T) <= radius]:
        np.minimum(rank, np.roll(centres, offset, axis=(0, 1)), out=rank)
    point = np.append(shown, -1)[rank]
    shade = _shade(np.where(point < 0, np.inf, depth[point] * scale), int(radius) + 1)
    first, last = np.flatnonzero((point >= 0).any(axis=1))[[0, -1]]
    return Raster(point[first : last + 1], shade[first : last + 1], shown)


def point_spacing(xyz: np.ndarray) -> float:
    """Return the side in metres of the patch of surface that a typical point stands for."""
    k = min(9, len(xyz))
    tree = KDTree(xyz, balanced_tree=False, compact_nodes=False)
    reach, _ = tree.query(xyz[:: len(xyz) // 1000 + 1], [k])
    return float(np.median(reach) * np.sqrt(np.pi / k))


def _interior(right: np.ndarray, away: np.ndarray, height: np.ndarray, spacing: float) -> np.ndarray:
    """Return the indices of the points left without the ceiling and the walls that face away from the viewer."""
    floor, ceiling = np.quantile(height, (0.01, 0.99))
    level = (height - floor) / max(ceiling - floor, 1e-9)
    # The near wall is the front of each upright slice along the line of sight, whatever the floor plan.
    width = max(0.08, 2 * spacing)
    _, strip = np.unique(right // width, return_inverse=True)
    front, back, wall = (np.full(strip.max() + 1, start) for start in (np.inf, -np.inf, np.inf))
    np.minimum.at(front, strip, away)
    np.maximum.at(back, strip, away)
    # Floors and sills stick out, so find the wall at head height. Across an opening that finds the far wall.
    head = (level > 0.5) & (level < 0.7)
    np.minimum.at(wall, strip[head], away[head])
    cut = np.where(wall < (front + back) / 2, wall, front) + 3 * width
    return np.flatnonzero((level < 0.02) | ((level < CEILING) & (away > cut[strip])))


def _shade(depth: np.ndarray, reach: int) -> np.ndarray:
    """Darken what lies behind its surroundings (eye-dome lighting). `depth` [H, W] is in pixels."""
    depth = np.minimum(depth, depth[np.isfinite(depth)].max())
    behind = sum(
        np.clip((depth - np.roll(depth, step, axis)) / reach - 1.5, 0, 8) for axis in (0, 1) for step in (-reach, reach)
    )
    return 0.55 + 0.45 * np.exp(-0.09 * behind)
