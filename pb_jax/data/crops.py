"""From some cells of a scene to the network's input. Training, prediction and stored batches all come here."""

from dataclasses import dataclass, replace

import numpy as np

from pb_jax.config import Settings, given
from pb_jax.data.augment import map_directions
from pb_jax.data.batch import Batch, Targets
from pb_jax.data.features import CropView, compute_features
from pb_jax.data.pyramid import connected_levels, recipe_of
from pb_jax.data.scene import Scene


@dataclass(frozen=True)
class Crop:
    scene: Scene
    rows: np.ndarray  # [n] cells of the scene
    rank: np.ndarray  # [n] the order of keeping, lowest first, when the crop must shrink
    points: np.ndarray  # [n, 3] float32, from the centre, augmented
    matrix: np.ndarray  # [3, 3] the augmentation's linear map
    features: np.ndarray | None = None  # [n, C], once `described`
    targets: Targets | None = None  # once `described`, in training

    def __len__(self) -> int:
        return len(self.rows)

    def taken(self, kept: np.ndarray) -> "Crop":
        """The points at the indices `kept`."""
        rows, rank, points = (array.take(kept, axis=0) for array in (self.rows, self.rank, self.points))
        features = None if self.features is None else self.features.take(kept, axis=0)
        targets = self.targets and Targets(*(array.take(kept, axis=0) for array in self.targets))
        return Crop(self.scene, rows, rank, points, self.matrix, features, targets)

    def trimmed(self, count: int) -> "Crop":
        """The `count` points of lowest rank, in their present order."""
        return self if count >= len(self) else self.taken(np.sort(np.argpartition(self.rank, count)[:count]))

    def described(self, settings: Settings, rng: np.random.Generator | None = None) -> "Crop":
        """With its features. Training passes `rng`, and gets targets and augmented colours too."""
        cells = self.scene.cells.take(self.rows)
        features = compute_features(CropView(self.scene, cells, self.points, self.matrix, settings, rng))
        if rng is None:
            return replace(self, features=features)
        direction = map_directions(cells["direction"], self.matrix)
        targets = Targets(cells["label"].astype(np.int32), cells["boundary"], direction, cells["has_direction"])
        return replace(self, features=features, targets=targets)

    def overlaid(self, other: "Crop") -> "Crop":
        """Two described training crops as one cloud (Mix3D). Its rows no longer refer to one scene."""
        joined = {
            name: np.concatenate([getattr(self, name), getattr(other, name)])
            for name in ("rows", "rank", "points", "features")
        }
        targets = Targets(*map(np.concatenate, zip(given(self.targets), given(other.targets), strict=True)))
        return Crop(self.scene, matrix=self.matrix, targets=targets, **joined)


def cut(scene: Scene, rows: np.ndarray, rank: np.ndarray, centre: np.ndarray, matrix: np.ndarray) -> Crop:
    relative = (scene.cells["point"][rows] - centre[None]).astype(np.float32)  # small enough now for float32
    return Crop(scene, rows, rank, relative @ matrix.T.astype(np.float32), matrix)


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
