"""Turns inputs into labelled scenes, and splits those into training and validation data."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pb_jax.api.inputs import Inputs
from pb_jax.config import Settings
from pb_jax.config.classes import ClassTable
from pb_jax.data.features import FeatureSet
from pb_jax.errors import InputError
from pb_jax.scenes.scene import Scene
from pb_jax.scenes.store import UNLABELLED_GROUP, prepare_scenes
from pb_jax.system.resources import cache_dir
from pb_jax.system.status import say

_ROUNDING = 0.5  # cells


def labelled_scenes(found: Inputs, settings: Settings, features: FeatureSet, scratch: Path) -> list[Scene]:
    """Prepare or open the labelled scenes of `found`. Files go through the cache, and arrays into `scratch`."""
    preparation = features.preparation(labelled=True)
    scenes = prepare_scenes([one for one in found.sources if one.files], preparation, cache_dir() / "scenes")
    scenes += prepare_scenes([one for one in found.sources if not one.files], preparation, scratch)
    for prepared in found.prepared:
        prepared.check_serves(settings)
        scenes += prepared.scenes
    for scene in scenes:
        features.check(scene, settings)
    return [scene for scene in scenes if scene.group != UNLABELLED_GROUP]


def split_holdout(scenes: Sequence[Scene], settings: Settings) -> tuple[list[Scene], list[Scene]]:
    """Return the scenes outside and inside `data.holdout`. Plain files belong to no group."""
    groups, holdout = {scene.group for scene in scenes} - {""}, settings.data.holdout
    if groups and (unknown := [group for group in holdout if group not in groups]):
        raise InputError(f"data.holdout names {unknown[0]!r}, but the data hold only {', '.join(sorted(groups))}")
    return [s for s in scenes if s.group not in holdout], [s for s in scenes if s.group in holdout]


def split_for_training(scenes: Sequence[Scene], settings: Settings) -> tuple[list[Scene], list[Scene]]:
    """Split as `split_holdout` does, and refuse to leave nothing to train on."""
    training, held_out = split_holdout(scenes, settings)
    if not training:
        raise InputError(f"no labelled cloud is left to train on; data.holdout is {settings.data.holdout}")
    return training, held_out


def without_copies(validation: Sequence[Scene], training: list[Scene]) -> list[Scene]:
    """Return `training` without the clouds that `validation` holds too, in whatever file and format."""
    by_size: dict[int, list[Scene]] = {}
    for scene in validation:
        by_size.setdefault(scene.points, []).append(scene)
    rest = [one for one in training if not any(_same_cloud(one, other) for other in by_size.get(one.points, ()))]
    if not rest:
        say("Validation uses the training data, so its scores show fit and not accuracy")
    elif len(rest) < len(training):
        say(f"Left {len(training) - len(rest)} validation cloud(s) out of training")
    return rest or training


def _same_cloud(one: Scene, other: Scene) -> bool:
    """Compare two scenes of equally many points by their boxes, and by where their cells lie on average.

    A copy may have its points in another order, and its coordinates rounded.
    """

    def alike(ours: np.ndarray, theirs: np.ndarray) -> bool:
        return bool(np.abs(ours - theirs).max() < _ROUNDING * one.grid)

    same_box = alike(one.origin, other.origin) and alike(one.extent, other.extent)
    return same_box and one.code_counts == other.code_counts and alike(_centroid(one), _centroid(other))


def _centroid(scene: Scene) -> np.ndarray:
    return sum((cells["point"].sum(axis=0) for _, cells in scene.cell_chunks()), np.zeros(3)) / len(scene)


def absent_classes(scenes: Sequence[Scene], classes: ClassTable) -> list[str]:
    """Return the names of the classes that no point of `scenes` has."""
    return [name for name, count in _counts(scenes, classes)[0].items() if not count]


def _counts(scenes: Sequence[Scene], classes: ClassTable) -> tuple[dict[str, int], dict[int, int]]:
    return classes.split(sum((Counter(scene.code_counts) for scene in scenes), Counter()))


def report_classes(title: str, scenes: Sequence[Scene], classes: ClassTable) -> dict[int, int]:
    """Say how many points each class has, and return the counts of the ignored codes."""
    per_class, ignored = _counts(scenes, classes)
    if not any(per_class.values()):
        raise InputError(f"{scenes[0].name}: no labels of any class here; the codes present are {sorted(ignored)}")
    say(f"{title}: {len(scenes)} cloud(s), " + ", ".join(f"{name} {n:,}" for name, n in per_class.items()))
    if ignored:
        say(
            f"  ignored {sum(ignored.values()):,} points: " + ", ".join(f"code {c} ({n:,})" for c, n in ignored.items())
        )
    return ignored
