"""A small profile of the training scenes, and the ways in which another scene differs from them.

Only what changes the network's input counts. The scale of intensity and the depth of colour do not, because those
features are taken relative to each cloud's own values.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pb_jax.data.builtin_features import colours, intensities
from pb_jax.data.features import FeatureSet, bare
from pb_jax.data.pipeline import Pipeline
from pb_jax.scenes.scene import CloudFacts, Scene

Profile = dict[str, Any]  # JSON: {"density": [least, greatest], "features": {name: [low, high]}}

_MAX_SCENES = 32
_PROBES, _PROBE_CELLS = 64, 4  # density is counted in this many balls, with a radius of this many cells
# Denser data do less harm, because subsampling evens them out. Feet read as metres are 10.8 times sparser.
_SPARSER, _DENSER = 4, 6
_USUAL = (0.05, 0.95)  # the quantiles between which a feature's usual values lie
_SPREAD = 8  # a feature's usual values may span this many times more than in training
_FLAT = 100  # or this many times less


def profile(scenes: Sequence[Scene], pipeline: Pipeline) -> Profile:
    """Measure the density and the usual values of features, in at most a few dozen of `scenes`."""
    settings, features, ranges = pipeline.settings, pipeline.features, dict[str, list[float]]()
    thinned = settings.model.raw_points and settings.augment.thin_probability
    densities = [min(settings.augment.densities) / settings.data.grid**2] if thinned else []
    for scene in scenes[:: -(-len(scenes) // _MAX_SCENES)]:
        sample = scene.sample
        densities.append(_density(scene, sample))
        for name, ends in _usual_values(scene, sample, features).items():
            ranges.setdefault(name, []).extend(ends)
    usual = {name: [min(ends), max(ends)] for name, ends in ranges.items()}
    return {"density": [min(densities), max(densities)], "features": usual}


def differences(trained: Profile, scene: CloudFacts, features: FeatureSet) -> list[str]:
    """Say in words each way in which `scene` is far from all that the model was trained on."""
    sample, found = scene.sample, []
    density, (least, greatest) = _density(scene, sample), trained["density"]
    if not least / _SPARSER <= density <= greatest * _DENSER:
        ratio, word = (least / density, "sparser") if density < least else (density / greatest, "denser")
        found.append(f"it is at least {int(ratio)} times {word}, or its coordinates are not in metres")
    for name, (low, high) in _usual_values(scene, sample, features).items():
        known_low, known_high = trained["features"].get(name, (low, high))
        known = known_high - known_low
        apart = low > known_high + known or high < known_low - known
        wider = high - low > _SPREAD * known
        flatter = name != "z" and high - low < known / _FLAT  # level ground is ordinary
        if name == "intensity":
            found += ["its intensity hardly varies"] * flatter
        elif apart or wider or flatter:
            found.append(f"its {name} runs from {low:.4g} to {high:.4g}, against {known_low:.4g} to {known_high:.4g}")
    return found


def _density(scene: CloudFacts, sample: np.ndarray) -> float:
    """Raw points per m², were the points around a typical cell spread over a flat surface."""
    probes = sample["point"][:: max(1, len(sample) // _PROBES)]
    for radius in np.array([1, 4]) * _PROBE_CELLS * scene.grid:
        if (count := np.median([scene.points_near(probe, radius) for probe in probes])) > 1:
            break  # else most balls hold only their own point, as in a sparse scan of tall trees, so they must grow
    return float(count / (np.pi * radius**2))


def _usual_values(scene: CloudFacts, sample: np.ndarray, features: FeatureSet) -> dict[str, list[float]]:
    values: dict[str, np.ndarray] = {}
    for name in sorted(features.by_name.keys() - features.lacking(scene)):
        if name in features.plain:
            values |= {field: scene.field(sample, field) for field in features.plain[name]}
        elif bare(name) == "rgb":
            values["rgb"] = colours(scene, sample)
        elif bare(name) == "z":
            values["z"] = sample["point"][:, 2] + scene.origin[2]
        elif bare(name) == "intensity":
            values["intensity"] = intensities(scene, sample)
    return {name: np.quantile(own, _USUAL).tolist() for name, own in values.items()}
