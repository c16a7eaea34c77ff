"""Defaults that depend on the scale of a scan. docs/accuracy.md has the evidence for them."""

from typing import Any

_AIRBORNE_GRID = 0.1  # metres; with this grid or a coarser one, a crop holds terrain and whole buildings

_AIRBORNE = {
    "data.layers": 2,
    "augment.slope": 0.6,
    "augment.lower": 0.35,
    "augment.pitch": 0.3,
    "augment.banks": 0.35,
    "augment.thin_probability": 0.4,
}
_CLOSE_RANGE = dict.fromkeys(_AIRBORNE, 0) | {"data.layers": 1}


def is_airborne(grid: float) -> bool:
    return grid >= _AIRBORNE_GRID


def suited_to(grid: float) -> dict[str, Any]:
    return _AIRBORNE if is_airborne(grid) else _CLOSE_RANGE
