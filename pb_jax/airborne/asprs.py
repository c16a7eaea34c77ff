"""The ASPRS codes that follow from a point's height above the ground: three of vegetation and two of noise."""

from collections.abc import Iterable
from contextlib import suppress

import numpy as np

from pb_jax.config import ClassTable, Settings
from pb_jax.errors import InputError

HEIGHT = "height_above_ground"  # the name of the field
VEGETATION_HEIGHTS = (0.5, 2.0)  # metres, at which medium and high vegetation begin
Heights = str | Iterable[float] | None

_GROUND, _VEGETATION, _NOISE = 2, (3, 4, 5), (7, 18)


def ground_label(settings: Settings) -> int | None:
    """Return the index of the ground's class, or `None` for a model that gives no heights above the ground."""
    label = int(settings.data.classes.indices(np.array([_GROUND]))[0])
    airborne = settings.predict.asprs or settings.data.preset == "airborne"  # in a room, 2 may be a wall
    return label if label >= 0 and airborne and settings.model.raw_points else None


def splits_by_height(settings: Settings) -> bool:
    """Return whether a model's vegetation and noise get their codes by height."""
    return settings.predict.asprs and ground_label(settings) is not None


def vegetation_limits(heights: Heights, settings: Settings) -> tuple[float, float]:
    """Return the two heights that the user gave, or the usual ones. Refuses them if the model would ignore them."""
    if heights is None:
        return VEGETATION_HEIGHTS
    if not (splits_by_height(settings) and _label_of(_VEGETATION, settings.data.classes) is not None):
        raise InputError(
            "--vegetation-heights needs a model that splits vegetation by height, as airborne does: "
            "one of raw points with predict.asprs=True, a class for the code 2, and one for 3, 4 and 5"
        )
    with suppress(TypeError, ValueError):
        medium, high = map(float, heights.split(",") if isinstance(heights, str) else heights)
        if 0 <= medium <= high < np.inf:
            return medium, high
    raise InputError(f"--vegetation-heights takes two rising heights in metres, as in 0.5,2; not {heights!r}")


def written_codes(settings: Settings) -> list[int]:
    """Return all the codes that a model may give a point."""
    classes, codes = settings.data.classes, settings.data.classes.written_codes.tolist()
    for group in (_VEGETATION, _NOISE) if splits_by_height(settings) else ():
        codes += [code for code in group if code not in codes] * (_label_of(group, classes) is not None)
    return codes


def codes_by_height(
    labels: np.ndarray, heights: np.ndarray, classes: ClassTable, limits: tuple[float, float]
) -> np.ndarray:
    """Return the code [n] of each point, from its class index [n] and its height [n] in metres above the ground."""
    table = np.repeat(classes.written_codes[:, None], 4, axis=1)  # by class, and band of height
    for group, by_band in ((_VEGETATION, (3, 3, 4, 5)), (_NOISE, (7, 18, 18, 18))):
        if (label := _label_of(group, classes)) is not None:
            table[label] = by_band
    band = sum((heights >= limit).view(np.int8) for limit in (0, *limits))
    return table.take(4 * labels + band)


def _label_of(codes: tuple[int, ...], classes: ClassTable) -> int | None:
    return next((label for label, own in enumerate(classes.codes) if set(codes) <= set(own)), None)
