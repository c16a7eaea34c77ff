"""The augmentation of airborne crops: other roofs, banks, generated structures and hillsides."""

from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from pydantic import Field

from pb_jax.airborne.roofs import OVER_ROOF
from pb_jax.airborne.structures import StructureClasses, over_roof, with_house, with_yard
from pb_jax.config.settings import Fraction
from pb_jax.data.crops import Crop
from pb_jax.errors import InputError
from pb_jax.geometry.relief import floor_of

# Ranges in metres. Cars, hedges and all in a room stay below the eaves.
_EAVES, _HEADROOM, _ROOF_SPAN = (2.2, 3.2), (0.3, 3.0), (6.0, 16.0)
_BANK_HEIGHT, _BANK_TOP = (1.0, 5.0), (0.0, 12.0)
_STEEPEST_ROOF, _BANK_SLOPE = 1.0, (0.3, 0.9)  # rise over run
_CUTTINGS = 0.2  # of the banks


@dataclass(frozen=True)
class Landscape:
    """Turns a crop into one of another landscape. All fields but the first are settings of the section `augment`."""

    classes: StructureClasses | None = None
    slope: Annotated[float, Field(ge=0)] = 0.0  # the steepest gradient that half of the crops are sheared by
    lower: Fraction = 0.0  # the chance that a crop's tall objects are brought down
    pitch: Fraction = 0.0  # the chance that they are folded into ridges
    banks: Fraction = 0.0  # the chance that an embankment or a cutting runs through it
    houses: Fraction = 0.0  # the chance that a generated house is put on its ground
    yards: Fraction = 0.0  # the chance of generated sheds and fences

    def check(self) -> None:
        """Refuse structures for which the model has no class."""
        if self.houses and not (self.classes and self.classes.has_houses):
            raise InputError("augment.houses needs a class for the code 2, ground, and another for 6, building")
        if self.yards and not (self.classes and self.classes.has_yards):
            raise InputError(
                "augment.yards needs a class each for the codes 1, unclassified; 2, ground; and 6, building"
            )

    def __call__(self, crop: Crop, rng: np.random.Generator) -> Crop:
        if self.lower or self.pitch:
            points, stay = rebuilt(crop.points, rng, self.lower, self.pitch)
            attributes = crop.attributes | {OVER_ROOF: over_roof(crop) + (points[:, 2] - crop.points[:, 2])}
            crop = replace(crop, points=points, attributes=attributes).taken(np.flatnonzero(stay))
        if self.banks and rng.random() < self.banks:
            crop = replace(crop, points=banked(crop.points, rng))
        for chance, build in ((self.houses, with_house), (self.yards, with_yard)):
            if self.classes and chance and rng.random() < chance:
                crop = build(crop, rng, self.classes)
        if self.slope and rng.random() < 0.5:
            shear = slope_matrix(rng, self.slope)
            crop = replace(crop, points=crop.points @ shear.T.astype(np.float32), matrix=shear @ crop.matrix)
        return crop


def rebuilt(points: np.ndarray, rng: np.random.Generator, lower: float, pitch: float) -> tuple[np.ndarray, np.ndarray]:
    """Make low houses with pitched roofs out of tall blocks. Returns new points [n, 3], and which of them stay."""
    x, y, z = points.T
    eaves, stay = floor_of(z) + rng.uniform(*_EAVES), np.ones(len(z), bool)
    raised = z > eaves
    if raised.any() and rng.random() < lower:
        # Cuts out a slab that ends just under a random raised point, which most often lies on a roof or crown.
        top = max(rng.choice(z[raised]) - rng.uniform(*_HEADROOM), eaves)
        stay, z = ~raised | (z >= top), z - raised * (top - eaves)
    if rng.random() < pitch:
        angle, span = rng.uniform(0, 2 * np.pi), rng.uniform(*_ROOF_SPAN)
        across = (x * np.cos(angle) + y * np.sin(angle)) / span + rng.random()
        z = z + raised * rng.uniform(0, _STEEPEST_ROOF) * span * np.abs(across % 1 - 0.5)
    return np.column_stack([x, y, z]).astype(np.float32), stay


def banked(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Run a dike, an embankment or a cutting through `points` [n, 3]. Unlike a roof, it has no walls."""
    angle, height = rng.uniform(0, 2 * np.pi), rng.uniform(*_BANK_HEIGHT)
    across = points[:, :2] @ np.array([np.cos(angle), np.sin(angle)], np.float32)
    outside = np.abs(across - across[rng.integers(len(across))]) - rng.uniform(*_BANK_TOP) / 2
    profile = np.clip(height - rng.uniform(*_BANK_SLOPE) * outside, 0, height)
    return np.column_stack([points[:, :2], points[:, 2] + (-profile if rng.random() < _CUTTINGS else profile)])


def slope_matrix(rng: np.random.Generator, steepest: float) -> np.ndarray:
    """Draw a shear that puts level ground on a hillside, and keeps walls and trunks upright."""
    matrix, angle = np.eye(3), rng.uniform(0, 2 * np.pi)
    matrix[2, :2] = rng.uniform(0, steepest) * np.array([np.cos(angle), np.sin(angle)])
    return matrix
