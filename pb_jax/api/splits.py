"""Turns inputs into labelled scenes, and splits those into training and validation data."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from pb_jax.api.inputs import Inputs
from pb_jax.config import Settings, given
from pb_jax.data.features import check_carried
from pb_jax.errors import InputError
from pb_jax.scenes.classes import ClassTable
from pb_jax.scenes.prepare import Preparation
from pb_jax.scenes.scene import Scene
from pb_jax.scenes.store import UNLABELLED_GROUP, prepare_scenes
from pb_jax.system.resources import cache_dir
from pb_jax.system.status import say


def labelled_scenes(found: Inputs, settings: Settings, scratch: Path) -> list[Scene]:
    """The labelled scenes. Files go through the cache; arrays leave nothing behind."""
    preparation = Preparation.of(settings.data, labelled=True)
    scenes = prepare_scenes([one for one in found.sources if one.files], preparation, cache_dir() / "scenes")
    scenes += prepare_scenes([one for one in found.sources if not one.files], preparation, scratch)
    for prepared in found.prepared:
        prepared.check_serves(settings)
        scenes += prepared.scenes
    return usable(scenes, settings)


def usable(scenes: Sequence[Scene], settings: Settings) -> list[Scene]:
    """The labelled ones of `scenes`, once all are known to carry the features."""
    for scene in scenes:
        check_carried(scene, given(settings.data.features))
    return [scene for scene in scenes if scene.group != UNLABELLED_GROUP]


def split_holdout(scenes: Sequence[Scene], settings: Settings) -> tuple[list[Scene], list[Scene]]:
    """The scenes outside and inside `data.holdout`. Plain files belong to no group."""
    groups, holdout = {scene.group for scene in scenes} - {""}, settings.data.holdout or ()
    if groups and (unknown := [group for group in holdout if group not in groups]):
        raise InputError(f"data.holdout names {unknown[0]!r}, but the data hold only {', '.join(sorted(groups))}")
    return [s for s in scenes if s.group not in holdout], [s for s in scenes if s.group in holdout]


def split_for_training(scenes: Sequence[Scene], settings: Settings) -> tuple[list[Scene], list[Scene]]:
    training, held_out = split_holdout(scenes, settings)
    if not training:
        raise InputError(f"no labelled cloud is left to train on; data.holdout is {settings.data.holdout}")
    return training, held_out


def report_classes(title: str, scenes: Sequence[Scene], classes: ClassTable) -> dict[int, int]:
    """Says how many points each class has, and returns the counts of the ignored codes."""
    per_class, ignored = classes.split(sum((Counter(scene.code_counts) for scene in scenes), Counter()))
    if not any(per_class.values()):
        raise InputError(f"{scenes[0].name}: no labels of any class here; the codes present are {sorted(ignored)}")
    say(f"{title}: {len(scenes)} cloud(s), " + ", ".join(f"{name} {n:,}" for name, n in per_class.items()))
    if ignored:
        say(
            f"  ignored {sum(ignored.values()):,} points: " + ", ".join(f"code {c} ({n:,})" for c, n in ignored.items())
        )
    return ignored
