"""From some cells of a scene to the network's input. Training, prediction and stored batches all come here."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from pb_jax.data.augment import map_directions
from pb_jax.data.batch import Batch, RawPoints, Targets
from pb_jax.data.features import CropView, Surroundings
from pb_jax.data.pipeline import Pipeline
from pb_jax.data.pyramid import connected_levels
from pb_jax.geometry.boundaries import targets_near_boundaries
from pb_jax.scenes.scene import Scene

_PER_POINT = ("rows", "rank", "points", "labels", "features")


@dataclass(frozen=True)
class Crop:
    """A piece of a scene with n points. An augmentation takes one, and returns a changed copy."""

    scene: Scene
    rows: np.ndarray  # [n] cells of the scene
    rank: np.ndarray  # [n] when the crop must shrink, the lowest are kept
    points: np.ndarray  # [n, 3] float32, metres from the centre, augmented
    labels: np.ndarray  # [n] class indices; the cells' own, unless an augmentation has changed them
    matrix: np.ndarray  # [3, 3] the augmentation's linear map
    attributes: dict[str, np.ndarray] = field(default_factory=dict)  # each [n]; see `Feature`
    blank: frozenset[str] = frozenset()  # the features that an augmentation has made meaningless
    features: np.ndarray | None = None  # [n, C], once `with_features` has run
    targets: Targets | None = None  # likewise, in training
    raw: RawPoints | None = None  # if the points are cells: a sample of their raw points, which the targets are of

    @classmethod
    def cut(
        cls,
        scene: Scene,
        rows: np.ndarray,
        rank: np.ndarray,
        centre: np.ndarray,
        matrix: np.ndarray,
        pipeline: Pipeline,
    ) -> "Crop":
        """Take the cells `rows` [n] of a scene, move `centre` to the origin, and apply `matrix`."""
        relative = (scene.cells["point"][rows] - centre[None]).astype(np.float32)  # small enough now for float32
        points, attributes = relative @ matrix.T.astype(np.float32), pipeline.features.attributes(scene, rows, matrix)
        return cls(scene, rows, rank, points, scene.cells["label"][rows], matrix, attributes)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def own(self) -> np.ndarray:
        """Which points [n] belong to the crop. Those of infinite rank only surround it, for its features to see."""
        return np.isfinite(self.rank)

    def taken(self, kept: np.ndarray) -> "Crop":
        """Return a crop of the points at the indices `kept`."""
        arrays = {name: array.take(kept, axis=0) for name in _PER_POINT if (array := getattr(self, name)) is not None}
        attributes = {name: array.take(kept, axis=0) for name, array in self.attributes.items()}
        raw, targeted = self.raw, kept
        if raw is not None:
            place = np.full(len(self), -1, np.int32)
            place[kept] = np.arange(len(kept))
            targeted = np.flatnonzero(place[raw.up[:, 0]] >= 0)
            raw = _rows_of(raw._replace(up=place[raw.up]), targeted)
        return replace(
            self, attributes=attributes, targets=self.targets and _rows_of(self.targets, targeted), raw=raw, **arrays
        )

    def trimmed(self, count: int) -> "Crop":
        """Return a crop of the `count` points of lowest rank, in their present order."""
        return self if count >= len(self) else self.taken(np.sort(np.argpartition(self.rank, count)[:count]))

    def with_features(self, pipeline: Pipeline, rng: np.random.Generator | None = None) -> "Crop":
        """Compute the crop's features. Training passes `rng`, and gets targets and augmented colours too."""
        cells = self.scene.cells.take(self.rows)
        around = Surroundings(self.points, self.scene.grid)
        view = CropView(self.scene, cells, self.points, self.attributes, self.matrix, pipeline.settings, rng, around)
        crop = replace(self, features=pipeline.features.compute(view, self.blank), attributes={})
        if rng is None:
            return crop
        if pipeline.settings.data.boundary_on == "crop":
            return replace(crop, targets=self.found_targets(np.arange(len(self)), pipeline))
        direction = map_directions(cells["direction"], self.matrix)
        unchanged = self.labels == cells["label"]
        boundary, has_direction = cells["boundary"] & unchanged, cells["has_direction"] & unchanged
        return replace(crop, targets=Targets(self.labels.astype(np.int32), boundary, direction, has_direction))

    def found_targets(self, rows: np.ndarray, pipeline: Pipeline) -> Targets:
        """Find the targets of the points `rows` [n] from the crop's own points and labels, as they are now."""
        data = pipeline.settings.data
        search = data.classes.disjoint, rows, data.boundary_neighbors, data.direction_reach * data.grid
        return Targets(self.labels[rows].astype(np.int32), *targets_near_boundaries(self.points, self.labels, *search))

    def overlaid(self, other: "Crop") -> "Crop":
        """Join two training crops with features into one cloud (Mix3D). Its rows no longer refer to one scene."""
        assert self.targets and other.targets
        joined = {name: np.concatenate([getattr(self, name), getattr(other, name)]) for name in _PER_POINT}
        targets = Targets(*map(np.concatenate, zip(self.targets, other.targets, strict=True)))
        return replace(self, targets=targets, **joined)  # type: ignore[arg-type]

    def shrunk(self, room: np.ndarray, pipeline: Pipeline) -> tuple["Crop", list[np.ndarray]]:
        """Trim the crop until each level fits its `room`, which is at least 1. Also returns the levels' points."""
        crop = self.trimmed(int(room[0]))
        while True:
            pyramid = pipeline.recipe.sample(crop.points)
            share = (room / [len(points) for points in pyramid]).min()
            if share >= 1:
                return crop, pyramid
            crop = crop.trimmed(max(int(len(crop) * share * 0.95), 1))

    def as_batch(self, pyramid: list[np.ndarray], pipeline: Pipeline) -> Batch:
        """Build the tables between the levels of `pyramid`, and return the crop as an unpadded `Batch`."""
        levels = connected_levels(pyramid, pipeline)
        if self.raw is None or self.targets is None:
            return Batch(levels, self.features, self.targets)
        rows = np.arange(min(len(self.raw.mask), int(len(self) * pipeline.settings.batch.raw_share)))
        raw = _rows_of(self.raw._replace(up=levels[0].nearest[self.raw.up[:, 0]]), rows)
        return Batch(levels, self.features, _rows_of(self.targets, rows), raw)


def _rows_of(record: Any, rows: np.ndarray) -> Any:
    return type(record)(*(array.take(rows, axis=0) for array in record))
