"""What the preset "airborne" adds to a run: defaults, features and an augmentation."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pb_jax.airborne import roofs
from pb_jax.airborne.landscape import Landscape
from pb_jax.airborne.structures import LasClasses
from pb_jax.airborne.suitability import suit_buildings
from pb_jax.config import Draft, Settings, extras
from pb_jax.config.defaults import ON_CELLS, ON_RAW_POINTS
from pb_jax.data.builtin_features import FEATURES
from pb_jax.data.calibrate import CropSize, calibrate, sample_crops
from pb_jax.data.features import Feature, FeatureSet
from pb_jax.data.pipeline import Pipeline
from pb_jax.scenes.measure import Measurement
from pb_jax.scenes.scene import Scene
from pb_jax.system.status import say

_LANDSCAPE = extras.declared(Landscape, "augment")
SETTINGS = _LANDSCAPE | {"data.roofs": bool}  # the type of each setting that only this package reads

_DEFAULTS: dict[str, dict[str, Any]] = {
    "generic": {"data.layers": 1, "augment.thin_probability": 0.0, "augment.densities": (4.0, 64.0)},
    "airborne": {
        "data.layers": 2,
        "augment.thin_probability": 0.4,
        "augment.densities": (0.5, 20.0),
        "augment.slope": 0.6,
        "augment.landforms": 0.25,
        "augment.noise": 0.08,
        "augment.strips": 0.3,
        "augment.outliers": 0.3,
    },
}
_CROP_SIZES = {"generic": CropSize(32, 4096), "airborne": CropSize(45, 8192)}
_RAW_CROP_SIZE = CropSize(30, 3072)

_TOWNS, _HALLS = 0.25, 0.08  # the shares of crops that get them
_LEAST_SPACING, _LEAST_WIDTH = 0.08, 10.0  # metres
_SAMPLE_CROPS = 16


def preset_for(clouds: Sequence[Measurement]) -> str:
    """Return "airborne" if the typical cloud is as sparse and as wide as a scan from the air, and else "generic"."""
    spacing = np.median([one.spacing for one in clouds])
    width = np.median([np.ptp(one.bounds[:, :2], axis=0).max() for one in clouds])
    return "airborne" if spacing >= _LEAST_SPACING and width >= _LEAST_WIDTH else "generic"


def defaults(preset: str, raw_points: bool) -> dict[str, Any]:
    """Return the defaults that depend on the preset, or on whether the model labels raw points."""
    values = _DEFAULTS[preset] | (ON_RAW_POINTS if raw_points else ON_CELLS)
    # Many airborne deliveries lack echoes or intensity, while a room's colour is what tells a door from its wall.
    return values | {"augment.drop_probability": 0.4} if raw_points and preset == "airborne" else values


def feature_set(settings: Settings, custom: tuple[tuple[str, Feature], ...] = ()) -> FeatureSet:
    """Return the features of `settings`, chosen among the built-in ones, the airborne ones and `custom`."""
    known = FEATURES | (roofs.FEATURES if extras.checked(settings.extras(), SETTINGS).get("data.roofs") else {})
    return FeatureSet(settings.data, (*known.items(), *custom))


def landscape(settings: Settings) -> Landscape:
    """Return the augmentation that `settings` ask for. With none of its settings, it leaves a crop as it is."""
    return Landscape(LasClasses.of(settings.data.classes), **extras.arguments(settings.extras(), _LANDSCAPE))


def calibrated(draft: Draft, scenes: Sequence[Scene], pipeline_of: Callable[[Settings], Pipeline]) -> Settings:
    """Switch on the generated buildings that suit `scenes`, and then measure all settings that are still unset."""
    data = draft.provisional.data
    landscape(draft.provisional).check()
    size = crop_size(data.preset, draft.provisional.model.raw_points)
    if data.preset == "airborne" and not {"augment.towns", "augment.halls"} <= draft.flat().keys():
        plain = draft.filled({"crop.radius": size.radius(data.grid)}).provisional
        plain = plain.model_copy(update={"augment": Settings().augment})
        suited = suit_buildings(
            data, sample_crops(replace(pipeline_of(plain), augmentations=()), scenes, _SAMPLE_CROPS)
        )
        draft = draft.filled({"augment.towns": _TOWNS * suited, "augment.halls": _HALLS * suited})
    return calibrate(draft, scenes, pipeline_of, size)


def crop_size(preset: str, raw_points: bool) -> CropSize:
    """Return the size of a crop whose radius is not stated."""
    return _RAW_CROP_SIZE if raw_points else _CROP_SIZES[preset]


def describe(settings: Settings) -> None:
    """Say which generated buildings training uses, if any."""
    own = landscape(settings)
    chances = {"towns": own.towns, "halls": own.halls}
    if made := [f"{name} on {chance:.0%} (augment.{name})" for name, chance in chances.items() if chance]:
        say(f"Generated buildings are put on the crops: {', '.join(made)}")
