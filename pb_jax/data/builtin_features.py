"""The input features that pb-jax offers, by name. docs/method.md describes them."""

from typing import cast

import numpy as np

from pb_jax.data.augment import map_directions
from pb_jax.data.distort import recolour
from pb_jax.data.features import CropView, Feature
from pb_jax.geometry.lowest_surface import CLIMBS, SCALES
from pb_jax.geometry.normals import fit_planes, orient_normals
from pb_jax.geometry.radius import NEAREST, radius_neighbors
from pb_jax.geometry.relief import floor_of, heights_above_ground
from pb_jax.io import COLOUR
from pb_jax.io.fields import NORMAL
from pb_jax.scenes.measure import ECHOES
from pb_jax.scenes.scene import CloudFacts, Scene, full_colour

_RELIEF_WINDOWS = (3, 9, 27)  # in pixels of two cells


def colours(scene: CloudFacts, cells: np.ndarray) -> np.ndarray:
    """Return the colours [n, 3] of `cells` in 0..1, whether the file stores 0..1, 8 bits or 16 bits."""
    full = full_colour(max(scene.field_ranges[name][1] for name in COLOUR))
    return np.column_stack([scene.field(cells, name) for name in COLOUR]) / full


def _rgb(view: CropView) -> np.ndarray:
    values = colours(view.scene, view.cells)
    return values if view.rng is None else recolour(values, view.rng, view.settings.augment)


def intensities(scene: CloudFacts, cells: np.ndarray) -> np.ndarray:
    """Return intensities [n] relative to the cloud's own median and spread, since sensors differ in both."""
    low, median, high = scene.intensity_quartiles
    return np.clip((scene.field(cells, "intensity") - median) / ((high - low) or 1), -3, 3)


def _returns(view: CropView) -> np.ndarray:
    number = np.maximum(view.field("return_number"), 1)
    total = np.maximum(view.field("number_of_returns"), number)
    return np.column_stack([1 - 1 / number, 1 - number / total]) * 2


def _echoes(view: CropView) -> np.ndarray:
    """Whether an echo came before, whether one came after, and a one that shows that the cloud has echoes at all."""
    number = np.maximum(view.field("return_number"), 1)
    later = view.field("number_of_returns") - number
    return np.column_stack([np.minimum(number - 1, 1), np.clip(later, 0, 1), np.ones_like(later)])


def _elevation(view: CropView) -> np.ndarray:
    return np.arcsinh(view.surroundings.lowest.heights(view.points) * np.float32(6)) / 2


def _climb(view: CropView) -> np.ndarray:
    return np.arcsinh(view.surroundings.lowest.climbs(view.points) * np.float32(2)) / 2


def height(view: CropView, at_least: np.ndarray | float = -np.inf) -> np.ndarray:
    """Return the height [n] above the crop's floor, or `at_least` metres, on a compressed scale."""
    z = view.points[:, 2]
    return np.arcsinh(np.maximum(z - floor_of(z), at_least) / (4 * view.scene.grid))


def local_heights(points: np.ndarray, grid: float, at_least: np.ndarray | float = -np.inf) -> np.ndarray:
    """Return metres [n, 3] above the lowest surface in a narrow, a middling and a wide window.

    `at_least` bounds the last from below.
    """
    heights = heights_above_ground(points, 2 * grid, _RELIEF_WINDOWS)
    heights[:, -1] = np.maximum(heights[:, -1], at_least)
    return heights


def relief(view: CropView, at_least: np.ndarray | float = -np.inf) -> np.ndarray:
    """Return `local_heights` [n, 3] on a compressed scale."""
    return np.arcsinh(local_heights(view.points, view.scene.grid, at_least) * (4 / view.scene.grid)) / 2


def local_planes(points: np.ndarray, grid: float) -> tuple[np.ndarray, np.ndarray]:
    """Fit a plane to the nearest points of each point, and return what `fit_planes` does."""
    return fit_planes(points, radius_neighbors(points, points, 2.5 * grid, 12, NEAREST)[0])


def _shape(view: CropView) -> np.ndarray:
    grid = view.scene.grid
    normals, spreads = local_planes(view.points, grid)
    return (
        np.column_stack(
            [np.arcsinh(spreads[:, 0] * (20 / grid)), spreads[:, 1] * (2 / grid), 2 * np.abs(normals[:, 2])]
        )
        - 1
    )


def _mapped_normals(normals: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    return map_directions(normals, np.linalg.inv(matrix).T)  # the inverse transpose keeps them normal


def _mesh_normal(view: CropView) -> np.ndarray:
    return _mapped_normals(np.column_stack([view.field(name) for name in NORMAL]), view.matrix)


def _centred_xyz(view: CropView) -> np.ndarray:
    low, high = view.points.min(axis=0), view.points.max(axis=0)
    return view.points - np.r_[(low + high)[:2] / 2, low[2]]


FEATURES = {
    "one": Feature(1, lambda view: np.ones(len(view.cells)), portable=True),
    "rgb": Feature(3, _rgb, COLOUR, portable=True),
    "signed_rgb": Feature(3, lambda view: 2 * _rgb(view) - 1, COLOUR, portable=True),
    "intensity": Feature(1, lambda view: intensities(view.scene, view.cells), ("intensity",), portable=True),
    "returns": Feature(2, _returns, ECHOES, portable=True),
    "echoes": Feature(3, _echoes, ECHOES, portable=True),
    "elevation": Feature(SCALES, _elevation, portable=True),
    "climb": Feature(len(CLIMBS), _climb, portable=True),
    "height": Feature(1, height),
    "relief": Feature(len(_RELIEF_WINDOWS), relief),
    "shape": Feature(3, _shape),
    "z": Feature(1, lambda view: view.cells["point"][:, 2] + view.scene.origin[2], portable=True),
    "normal": Feature(
        3, lambda view: orient_normals(_mapped_normals(view.cells["normal"], view.matrix), view.points), turns=True
    ),
    "mesh_normal": Feature(3, _mesh_normal, NORMAL, turns=True, portable=True),
    "column_xyz": Feature(3, lambda view: np.c_[view.points[:, :2], view.cells["point"][:, 2]], turns=True),
    "room_xyz": Feature(3, lambda view: view.cells["point"] / np.maximum(cast(Scene, view.scene).extent, 1e-6)[None]),
    "corner_xyz": Feature(3, lambda view: view.points - view.points.min(axis=0), turns=True),
    "centred_xyz": Feature(3, _centred_xyz, turns=True),
    "sensor_xyz": Feature(3, lambda view: (view.cells["point"] + view.scene.origin) @ view.matrix.T, turns=True),
}
