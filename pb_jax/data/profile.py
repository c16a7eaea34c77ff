"""A small profile of the training scenes, and the ways in which another scene is unlike them.

Only what changes the network's input counts. The scale of intensity and the depth of colour do not, because each
cloud is its own yardstick for those.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pb_jax.config import DataSettings, given
from pb_jax.data.features import FEATURES, colours, intensities
from pb_jax.scenes.scene import Scene

Profile = dict[str, Any]  # JSON: {"density": [least, greatest], "features": {name: [low, high]}}

_MAX_SCENES = 32
_PROBES, _PROBE_CELLS = 64, 4  # density is counted in this many balls, with a radius of this many cells
# Denser data do less harm, because subsampling evens them out. Feet read as metres are 10.8 times sparser.
_SPARSER, _DENSER = 4, 6
_USUAL = (0.05, 0.95)  # the quantiles between which a feature's usual values lie
_SPREAD = 8  # a feature's usual values may span this many times more than in training
_FLAT = 100  # or this many times less


def profile(scenes: Sequence[Scene], data: DataSettings) -> Profile:
    """Of at most a few dozen evenly spaced ones of `scenes`."""
    densities, ranges = [], []
    for scene in scenes[:: -(-len(scenes) // _MAX_SCENES)]:
        sample = scene.sample
        densities.append(_density(scene, sample))
        ranges.append(_usual_values(scene, sample, given(data.features)))
    return {
        "density": [min(densities), max(densities)],
        "features": {
            name: [min(one[name][0] for one in ranges), max(one[name][1] for one in ranges)] for name in ranges[0]
        },
    }


def differences(trained: Profile, scene: Scene) -> list[str]:
    """In words, each way in which `scene` is far from all that the model was trained on."""
    sample, found = scene.sample, []
    density, (least, greatest) = _density(scene, sample), trained["density"]
    if not least / _SPARSER <= density <= greatest * _DENSER:
        ratio, word = (least / density, "sparser") if density < least else (density / greatest, "denser")
        found.append(f"it is at least {int(ratio)} times {word}, or its coordinates are not in metres")
    for name, (low, high) in _usual_values(scene, sample, list(trained["features"])).items():
        known_low, known_high = trained["features"][name]
        known = known_high - known_low
        apart = low > known_high + known or high < known_low - known
        wider = high - low > _SPREAD * known
        flatter = name != "z" and high - low < known / _FLAT  # level ground is ordinary
        if name == "intensity":
            found += ["its intensity hardly varies"] * flatter
        elif apart or wider or flatter:
            found.append(f"its {name} runs from {low:.4g} to {high:.4g}, against {known_low:.4g} to {known_high:.4g}")
    return found


def _density(scene: Scene, sample: np.ndarray) -> float:
    """Raw points per m², were the points around a typical cell spread over a flat surface."""
    radius = _PROBE_CELLS * scene.grid
    probes = sample["point"][:: max(1, len(sample) // _PROBES)]
    cells = np.median([len(scene.within(probe, radius, "sphere")[0]) for probe in probes])
    return float(cells * scene.points / scene.own_cells / (np.pi * radius**2))


def _usual_values(scene: Scene, sample: np.ndarray, features: Sequence[str]) -> dict[str, list[float]]:
    values = {}
    for name in features:
        if name == "rgb":
            values[name] = colours(scene, sample)
        elif name == "z":
            values[name] = sample["point"][:, 2] + scene.origin[2]
        elif name == "intensity":
            values[name] = intensities(scene, sample)
        elif name not in FEATURES:
            values[name] = scene.field(sample, name)
    return {name: np.quantile(own, _USUAL).tolist() for name, own in values.items()}
