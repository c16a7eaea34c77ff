"""From some cells of a scene to the network's input. Training, prediction and stored batches all come here."""

from dataclasses import dataclass, replace

import numpy as np

from pb_jax.config import Settings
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

    def __len__(self) -> int:
        return len(self.rows)

    def trimmed(self, count: int) -> "Crop":
        """The `count` points of lowest rank, in their present order."""
        if count >= len(self):
            return self
        kept = np.sort(np.argpartition(self.rank, count)[:count])
        return replace(self, rows=self.rows[kept], rank=self.rank[kept], points=self.points[kept])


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


def assemble(crop: Crop, pyramid: list[np.ndarray], settings: Settings, *, labelled: bool) -> Batch:
    """Tables, features and targets of one crop, unpadded."""
    cells = crop.scene.cells.take(crop.rows)
    levels = connected_levels(pyramid, settings, anchors=any(settings.model.guided_levels))
    features = compute_features(CropView(crop.scene, cells, crop.points, crop.matrix), settings.data)
    if not labelled:
        return Batch(levels, features)
    direction = map_directions(cells["direction"], crop.matrix)
    targets = Targets(cells["label"].astype(np.int32), cells["boundary"], direction, cells["has_direction"])
    return Batch(levels, features, targets)
