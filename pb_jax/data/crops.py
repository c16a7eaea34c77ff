"""From some cells of a scene to the network's input. Training, prediction and stored batches all come here."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pb_jax.airborne.roofs import heights_over_roofs
from pb_jax.config import Settings, given
from pb_jax.data.augment import map_directions
from pb_jax.data.batch import Batch, Targets
from pb_jax.data.features import CropView, compute_features, feature_columns
from pb_jax.data.pyramid import connected_levels, recipe_of
from pb_jax.scenes.scene import Scene

_PER_POINT = ("rows", "rank", "points", "over_roof", "labels", "features")


@dataclass(frozen=True)
class Crop:
    scene: Scene
    rows: np.ndarray  # [n] cells of the scene
    rank: np.ndarray  # [n] the order of keeping, lowest first, when the crop must shrink
    points: np.ndarray  # [n, 3] float32, from the centre, augmented
    over_roof: np.ndarray  # [n] metres above the ground under a roof, which the crop may not show; −inf elsewhere
    labels: np.ndarray  # [n] the cells' own, except on generated structures
    matrix: np.ndarray  # [3, 3] the augmentation's linear map
    features: np.ndarray | None = None  # [n, C], once `described`
    targets: Targets | None = None  # once `described`, in training

    def __len__(self) -> int:
        return len(self.rows)

    def taken(self, kept: np.ndarray) -> "Crop":
        """The points at the indices `kept`."""
        arrays = {name: array.take(kept, axis=0) for name in _PER_POINT if (array := getattr(self, name)) is not None}
        targets = self.targets and Targets(*(array.take(kept, axis=0) for array in self.targets))
        return replace(self, targets=targets, **arrays)

    def trimmed(self, count: int) -> "Crop":
        """The `count` points of lowest rank, in their present order."""
        return self if count >= len(self) else self.taken(np.sort(np.argpartition(self.rank, count)[:count]))

    def described(self, settings: Settings, rng: np.random.Generator | None = None) -> "Crop":
        """With its features. Training passes `rng`, and gets targets and augmented colours too."""
        cells = self.scene.cells.take(self.rows)
        view = CropView(self.scene, cells, self.points, self.over_roof, self.matrix, settings, rng)
        features = compute_features(view)
        if rng is None:
            return replace(self, features=features)
        direction = map_directions(cells["direction"], self.matrix)
        real = self.labels == cells["label"]
        if not real.all() and (colour := feature_columns(given(settings.data.features)).get("rgb")):
            features[:, colour] = 0  # a generated roof has the colours of the ground that it was lifted from
        boundary, has_direction = cells["boundary"] & real, cells["has_direction"] & real
        targets = Targets(self.labels.astype(np.int32), boundary, direction, has_direction)
        return replace(self, features=features, targets=targets)

    def overlaid(self, other: "Crop") -> "Crop":
        """Two described training crops as one cloud (Mix3D). Its rows no longer refer to one scene."""
        joined: dict[str, Any] = {
            name: np.concatenate([getattr(self, name), getattr(other, name)]) for name in _PER_POINT
        }
        targets = Targets(*map(np.concatenate, zip(given(self.targets), given(other.targets), strict=True)))
        return replace(self, targets=targets, **joined)


def cut(scene: Scene, rows: np.ndarray, rank: np.ndarray, centre: np.ndarray, matrix: np.ndarray) -> Crop:
    places = scene.cells["point"][rows]
    relative = (places - centre[None]).astype(np.float32)  # small enough now for float32
    over_roof = heights_over_roofs(scene.roofs, places, scene.grid) * np.float32(matrix[2, 2])
    points = relative @ matrix.T.astype(np.float32)
    return Crop(scene, rows, rank, points, over_roof, scene.cells["label"][rows], matrix)


def fit(crop: Crop, room: np.ndarray, settings: Settings) -> tuple[Crop, list[np.ndarray]]:
    """Shrinks `crop` until every level has room, which is at least 1 on each. Returns its levels' points too."""
    crop = crop.trimmed(int(room[0]))
    while True:
        pyramid = recipe_of(settings).sample(crop.points)
        share = (room / [len(points) for points in pyramid]).min()
        if share >= 1:
            return crop, pyramid
        crop = crop.trimmed(max(int(len(crop) * share * 0.95), 1))


def assemble(crop: Crop, pyramid: list[np.ndarray], settings: Settings) -> Batch:
    """Tables, features and targets of one described crop, unpadded."""
    return Batch(connected_levels(pyramid, settings), given(crop.features), crop.targets)
