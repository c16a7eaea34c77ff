"""The network's input features, by name. A name that is not listed here is read as a field of the file."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from pb_jax.config import Settings, given
from pb_jax.data.augment import map_directions
from pb_jax.data.distort import recolour
from pb_jax.errors import InputError
from pb_jax.geometry.normals import fit_planes, orient_normals
from pb_jax.geometry.radius import NEAREST, radius_neighbors
from pb_jax.geometry.relief import floor_of, heights_above_ground
from pb_jax.io import COLOUR, LABEL
from pb_jax.io.fields import NORMAL
from pb_jax.scenes.scene import Scene, full_colour

_SAMPLED_SCENES = 256
_GROUND_WINDOWS = (3, 9, 27)  # in pixels of two cells


class CropView(NamedTuple):
    """What a feature may look at."""

    scene: Scene
    cells: np.ndarray  # [n] records of the scene
    points: np.ndarray  # [n, 3] from the crop's centre, augmented
    over_roof: np.ndarray  # [n] metres above the ground under a roof; −inf elsewhere
    matrix: np.ndarray  # [3, 3] the augmentation's linear map
    settings: Settings
    rng: np.random.Generator | None  # only in training


class Feature(NamedTuple):
    width: int
    compute: Callable[[CropView], np.ndarray]  # [n, width], or [n]
    fields: tuple[str, ...] = ()
    turns: bool = False  # a vector that turns with the crop


def colours(scene: Scene, cells: np.ndarray) -> np.ndarray:
    """[n, 3] in 0..1, whether the file stores 0..1, 8 bits or 16 bits."""
    full = full_colour(max(scene.field_ranges[name][1] for name in COLOUR))
    return np.column_stack([scene.field(cells, name) for name in COLOUR]) / full


def _rgb(view: CropView) -> np.ndarray:
    values = colours(view.scene, view.cells)
    return values if view.rng is None else recolour(values, view.rng, view.settings.augment)


def intensities(scene: Scene, cells: np.ndarray) -> np.ndarray:
    """[n]. Sensors and tiles differ in scale and offset, so each cloud is its own yardstick."""
    low, median, high = scene.intensity_quartiles
    return np.clip((scene.field(cells, "intensity") - median) / ((high - low) or 1), -3, 3)


def _returns(view: CropView) -> np.ndarray:
    number = np.maximum(view.scene.field(view.cells, "return_number"), 1)
    total = np.maximum(view.scene.field(view.cells, "number_of_returns"), number)
    return np.column_stack([1 - 1 / number, 1 - number / total]) * 2


def _height(view: CropView) -> np.ndarray:
    z = view.points[:, 2]
    return np.arcsinh(np.maximum(z - floor_of(z), view.over_roof) / (4 * view.scene.grid))


def relief(points: np.ndarray, over_roof: np.ndarray, grid: float) -> np.ndarray:
    """Metres [n, 3] above the ground, as judged from near to far."""
    heights = heights_above_ground(points, 2 * grid, _GROUND_WINDOWS)
    heights[:, -1] = np.maximum(heights[:, -1], over_roof)
    return heights


def _relief(view: CropView) -> np.ndarray:
    return np.arcsinh(relief(view.points, view.over_roof, view.scene.grid) * (4 / view.scene.grid)) / 2


def local_planes(points: np.ndarray, grid: float) -> tuple[np.ndarray, np.ndarray]:
    """`fit_planes` through the nearest points of each."""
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
    return _mapped_normals(np.column_stack([view.scene.field(view.cells, name) for name in NORMAL]), view.matrix)


def _centred_xyz(view: CropView) -> np.ndarray:
    low, high = view.points.min(axis=0), view.points.max(axis=0)
    return view.points - np.r_[(low + high)[:2] / 2, low[2]]


FEATURES = {
    "one": Feature(1, lambda view: np.ones(len(view.cells))),
    "rgb": Feature(3, _rgb, COLOUR),
    "signed_rgb": Feature(3, lambda view: 2 * _rgb(view) - 1, COLOUR),
    "intensity": Feature(1, lambda view: intensities(view.scene, view.cells), ("intensity",)),
    "returns": Feature(2, _returns, ("return_number", "number_of_returns")),
    "height": Feature(1, _height),
    "relief": Feature(len(_GROUND_WINDOWS), _relief),
    "shape": Feature(3, _shape),
    "z": Feature(1, lambda view: view.cells["point"][:, 2] + view.scene.origin[2]),
    "normal": Feature(
        3, lambda view: orient_normals(_mapped_normals(view.cells["normal"], view.matrix), view.points), turns=True
    ),
    "mesh_normal": Feature(3, _mesh_normal, NORMAL, turns=True),
    "column_xyz": Feature(3, lambda view: np.c_[view.points[:, :2], view.cells["point"][:, 2]], turns=True),
    "room_xyz": Feature(3, lambda view: view.cells["point"] / np.maximum(view.scene.extent, 1e-6)[None]),
    "corner_xyz": Feature(3, lambda view: view.points - view.points.min(axis=0), turns=True),
    "centred_xyz": Feature(3, _centred_xyz, turns=True),
    "sensor_xyz": Feature(3, lambda view: (view.cells["point"] + view.scene.origin) @ view.matrix.T, turns=True),
}


def _feature(name: str, scaling: Iterable[tuple[str, float, float]] = ()) -> Feature:
    if name in FEATURES:
        return FEATURES[name]
    if name == LABEL:
        raise InputError(f"data.features: {LABEL!r} is what the model predicts, so it cannot be an input")
    mean, deviation = next(((mean, deviation) for field, mean, deviation in scaling if field == name), (0, 1))
    return Feature(1, lambda view: (view.scene.field(view.cells, name) - mean) / deviation, (name,))


def required_fields(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(field for name in names for field in _feature(name).fields))


def feature_columns(names: Iterable[str]) -> dict[str, slice]:
    """Where each feature lies in a batch's channels."""
    columns, start = {}, 0
    for name in dict.fromkeys(names):
        columns[name] = slice(start, start := start + _feature(name).width)
    return columns


def feature_count(names: Iterable[str]) -> int:
    return max(columns.stop for columns in feature_columns(names).values())


def compute_features(view: CropView) -> np.ndarray:
    """[n, C] float32."""
    data = view.settings.data
    names = dict.fromkeys(given(data.features))
    return np.column_stack([_feature(name, data.scaling or ()).compute(view) for name in names]).astype("f4")


def spread(scenes: Sequence[Scene]) -> Sequence[Scene]:
    """Enough of `scenes` for statistics, from all over the list."""
    return scenes[:: -(-len(scenes) // _SAMPLED_SCENES)]


def field_scaling(names: Iterable[str], scenes: Sequence[Scene]) -> tuple[tuple[str, float, float], ...]:
    """Mean and deviation of the features that are plain fields."""
    scaling = []
    for name in names:
        if name not in FEATURES:
            values = np.concatenate([scene.field(scene.sample, name) for scene in spread(scenes)], dtype=np.float64)
            scaling.append((name, float(values.mean()), float(values.std()) or 1.0))
    return tuple(scaling)


def check_carried(scene: Scene, names: Iterable[str]) -> None:
    """LAS has colour and intensity fields whether or not they were measured; all zeros means they were not."""
    for name in names:
        fields = _feature(name).fields
        if missing := [field for field in fields if field not in scene.field_ranges]:
            raise InputError(f"{scene.name}: was prepared without the field {missing[0]!r}; prepare it again")
        if name in FEATURES and fields and not any(any(scene.field_ranges[field]) for field in fields):
            raise InputError(
                f"{scene.name}: the model needs {name}, but {', '.join(fields)} are all zero in this cloud; "
                f"train a model whose data.features leaves {name} out"
            )
