"""Everything that turns scenes into batches, as one object that worker processes can be sent."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from pb_jax.config import Settings
from pb_jax.data.features import FeatureSet
from pb_jax.data.recipes import Recipe
from pb_jax.errors import InputError

if TYPE_CHECKING:
    from pb_jax.data.crops import Crop

Augmentation = Callable[["Crop", np.random.Generator], "Crop"]


@dataclass(frozen=True)
class Pipeline:
    """The host's half of a model: its settings, features, augmentations and pyramid. It needs no JAX."""

    settings: Settings
    features: FeatureSet
    recipe: Recipe
    augmentations: tuple[Augmentation, ...] = ()  # beyond those of the section `augment`

    def __post_init__(self) -> None:
        settings, name = self.settings, self.settings.model.backbone
        if self.voxels and settings.crop.resample:
            raise InputError("crop.resample repeats points, so it cannot go with one point in a voxel")
        if settings.augment.mix and self.recipe.voxels:
            raise InputError(f"augment.mix would put two points in one of {name}'s voxels")
        if settings.model.raw_points:
            self._check_raw_points()
        if settings.predict.passes and (not settings.crop.voxels or self.recipe.voxels):
            raise InputError("predict.passes needs crop.voxels, and a backbone that does not work on voxels itself")

    def _check_raw_points(self) -> None:
        data, crop = self.settings.data, self.settings.crop
        if data.subsample or data.boundary_on != "crop" or data.layers > 1:
            raise InputError("model.raw_points needs data.subsample=False, data.layers=1 and data.boundary_on=crop")
        if crop.resample or crop.voxels or self.settings.augment.mix:
            raise InputError("model.raw_points cannot go with crop.resample, crop.voxels or augment.mix")
        if bound := self.features.crop_bound:
            raise InputError(f"model.raw_points labels large tiles, but the feature {bound[0]!r} depends on the crop")

    @property
    def voxels(self) -> bool:
        """Whether a crop holds at most one point in each cube of the grid."""
        return self.settings.crop.voxels or self.recipe.voxels
