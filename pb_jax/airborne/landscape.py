"""The augmentation of airborne crops: other terrain, generated buildings, and the flaws of real deliveries."""

from dataclasses import dataclass, replace

import numpy as np
from pydantic import NonNegativeFloat

from pb_jax.airborne import landforms
from pb_jax.airborne.earthworks import with_bridge, with_clearing, with_wall
from pb_jax.airborne.landforms import Rng, between, random_frame
from pb_jax.airborne.structures import LasClasses, with_hall, with_town
from pb_jax.config.settings import Fraction
from pb_jax.data.crops import Crop
from pb_jax.errors import InputError

_HILLSIDES = 0.6  # the share of crops that `slope` acts on
_TILTED_TOWNS = 0.5  # the share of generated towns that tilt with their hillside
_MOST_OUTLIERS, _MOST_WALLS = 60, 3
# A crop with this share of building points gets no landforms, which would make its roofs look like rock.
_BUILT_UP = 0.02


@dataclass(frozen=True)
class Landscape:
    """Turns a crop into one of another place and survey. All fields but the first are settings of `augment`."""

    classes: LasClasses | None = None
    slope: NonNegativeFloat = 0.0  # the steepest gradient of a generated hillside
    landforms: Fraction = 0.0  # the chance of terraces, a bank, a cliff or a headland; a third as often, of rocks
    clearings: Fraction = 0.0  # the chance that open country loses most of its plants
    walls: Fraction = 0.0  # the chance of a retaining wall, and after each of a further one
    bridges: Fraction = 0.0  # the chance of a cutting with a bridge over it
    towns: Fraction = 0.0  # the chance of generated houses
    halls: Fraction = 0.0  # the chance of a generated hall of up to 100 m, or of a raised square like it
    noise: NonNegativeFloat = 0.0  # metres; the greatest deviation of the noise on z
    strips: Fraction = 0.0  # the chance that some points are offset by up to 15 cm, as in an overlapping flight strip
    outliers: Fraction = 0.0  # the chance of points far below or above all others

    def check(self) -> None:
        """Refuse buildings for which the model has no class."""
        if (self.towns or self.halls) and not (self.classes and self.classes.has_buildings):
            raise InputError("augment.towns and augment.halls need a class for the code 2, ground, and another for 6")

    def __call__(self, crop: Crop, rng: Rng) -> Crop:
        if self.classes is None or self == Landscape(self.classes):
            return crop

        def happens(chance: float) -> bool:
            return bool(chance) and rng.random() < chance

        radius = float(np.abs(crop.points[crop.own, :2]).max())
        crop = replace(crop, points=crop.points.copy())
        if happens(self.halls):  # it needs level ground
            crop = with_hall(crop, rng, self.classes, radius)
        else:
            built_up = self.classes.building >= 0 and (crop.labels == self.classes.building).mean() > _BUILT_UP
            if not built_up and happens(self.clearings):
                crop = with_clearing(crop, rng, self.classes)
            if happens(self.bridges):
                crop = with_bridge(crop, rng, self.classes, radius)
            for _ in range(_MOST_WALLS):
                if not happens(self.walls):
                    break
                crop = with_wall(crop, rng, self.classes, radius)
            # Some towns tilt with their hillside. Otherwise a top that follows the slope would always be a terrace.
            tilted = (town := happens(self.towns)) and happens(_TILTED_TOWNS)
            crop = with_town(crop, rng, self.classes, radius) if tilted else crop
            self._reshape_ground(crop.points, rng, radius, built_up or tilted)
            crop = with_town(crop, rng, self.classes, radius) if town and not tilted else crop
        if self.noise:
            crop.points[:, 2] += rng.standard_normal(len(crop), np.float32) * (self.noise * rng.random() ** 1.5)
        if happens(self.strips):
            moved = (rng.random(len(crop), np.float32) < rng.uniform(0.2, 0.5)) & (
                random_frame(crop.points, rng)[0] > rng.uniform(-40, 10)
            )
            crop.points[moved] += np.array([[*rng.normal(0, 0.1, 2), rng.uniform(-0.15, 0.15)]])
        return _with_outliers(crop, rng, self.classes) if happens(self.outliers) and crop.own.any() else crop

    def _reshape_ground(self, points: np.ndarray, rng: Rng, radius: float, built_up: bool) -> None:
        if self.slope and rng.random() < _HILLSIDES:
            points[:, 2] += landforms.hillside(*random_frame(points, rng), rng, self.slope, gentle=built_up)
        if self.landforms and not built_up and rng.random() < self.landforms:
            points[:, 2] += landforms.landform(*random_frame(points, rng), rng, radius)
        if self.landforms and not built_up and rng.random() < self.landforms / 3:
            points[:, 2] += sum(landforms.rocks(*random_frame(points, rng), rng) for _ in range(2))


def _with_outliers(crop: Crop, rng: Rng, classes: LasClasses) -> Crop:
    """Sink some points 3 to 60 m under all near them, or raise them 8 to 100 m over. They become noise, or ignored."""
    own = np.flatnonzero(crop.own)
    rows = rng.choice(own, min(int(len(own) * between(rng, 2e-4, 4e-3)) + 2, _MOST_OUTLIERS, len(own) // 50))
    some, z = crop.points[own[:: len(own) // 3000 + 1]], crop.points[rows, 2]
    near = np.abs(some[None, :, 0] - crop.points[rows, :1]) + np.abs(some[None, :, 1] - crop.points[rows, 1:2]) < 12
    high = np.maximum(z, np.where(near, some[None, :, 2], -np.inf).max(axis=1))
    low = np.minimum(z, np.where(near, some[None, :, 2], np.inf).min(axis=1))
    depths, heights = (least * (most / least) ** rng.random(len(rows)) for least, most in ((3, 60), (8, 100)))
    sunk = np.where(crop.labels[rows] == classes.ground, z, low - 3) - depths
    points, labels = crop.points.copy(), crop.labels.copy()
    points[rows, 2], labels[rows] = (
        np.where(rng.random(len(rows)) < rng.uniform(0.3, 1), sunk, high + heights),
        classes.noise,
    )
    return replace(crop, points=points, labels=labels)
