"""Fine-tuning: the settings and weights that a new run takes over from a trained one."""

from collections.abc import Iterable, Mapping
from typing import Any

import jax
from flax.traverse_util import flatten_dict, unflatten_dict

from pb_jax.config import Settings, given
from pb_jax.errors import InputError
from pb_jax.models.build import Variables, initial_variables
from pb_jax.runs import Run
from pb_jax.scenes.classes import ClassTable
from pb_jax.system.status import say

Key = tuple[str, ...]  # collection, modules from the outside in, array

# The network, and how it is shown the points. The exceptions concern the data set or the machine.
_TAKEN_OVER = ("data.", "crop.", "model.", "retro.", "predict.", "batch.neighbors")
_NOT_TAKEN_OVER = ("data.holdout", "data.score_absent", "crop.balance", "model.precision", "model.remat")
# A setting on the left voids those on the right when it changes, and they are derived anew.
_DEPENDENT = {
    "data.grid": ("crop.radius", "crop.max_points", "model.r"),
    "crop.shape": ("crop.radius", "crop.max_points"),
    "crop.radius": ("crop.max_points",),
    "model.levels": ("batch.neighbors",),
    "model.backbone": ("batch.neighbors",),
}


def inherited_settings(source: Settings, fixed: Mapping[str, Any]) -> dict[str, Any]:
    """What a run that starts from `source` takes over, given the settings that are `fixed` otherwise."""
    values, left_out = source.flat(), {*_NOT_TAKEN_OVER, *fixed}
    for name, dependent in _DEPENDENT.items():
        if fixed.get(name, values[name]) != values[name]:
            left_out.update(dependent)
    return {name: value for name, value in values.items() if name.startswith(_TAKEN_OVER) and name not in left_out}


def transferred_variables(source: Run, settings: Settings) -> Variables:
    """The weights of `source`, except in layers that depend on a changed class list and in added streams."""
    # Equal shapes would not show these: two features may have the same width.
    if source.settings.differences(settings, ["model.backbone", "data.features"]):
        raise _misfit(source, settings)
    old, new = flatten_dict(jax.device_get(source.variables)), _fresh(settings)
    same_classes = source.classes.names == ClassTable.parse(given(settings.data.classes)).names
    reset = set() if same_classes else _class_dependent(settings, new)
    added, dropped = _in_other_modules(new, old), _in_other_modules(old, new)
    kept = new.keys() - reset - added
    if kept != old.keys() - reset - dropped or any(old[key].shape != new[key].shape for key in kept):
        raise _misfit(source, settings)
    if source.settings.data.grid != settings.data.grid:  # weights count in cells, but constants are in metres
        kept = {key for key in kept if key[0] != "constants"}

    say(f"Starting from {source.folder} at step {source.step}")
    say("  the classes are the same, so no layer is reset" if same_classes else f"  reset: {_layers(reset)}")
    for word, keys in (("new", added), ("left out", dropped)):
        if keys:
            say(f"  {word}: {', '.join(sorted({key[1] for key in keys}))}")
    return unflatten_dict(new | {key: old[key] for key in kept})


def _fresh(settings: Settings) -> dict[Key, Any]:
    return flatten_dict(jax.device_get(initial_variables(settings)))


def _class_dependent(settings: Settings, arrays: Mapping[Key, Any]) -> set[Key]:
    """All `arrays` of each layer in which a shape changes with the number of classes."""
    count = len(given(settings.data.classes))
    classes = [f"{code}={code}" for code in range(3 if count == 2 else 2)]
    other = _fresh(settings.updated({"data.classes": classes, "loss.class_weights": None}))
    layers = {key[1:-1] for key, array in arrays.items() if array.shape != other[key].shape}
    return {key for key in arrays if key[1:-1] in layers}


def _in_other_modules(keys: Iterable[Key], known: Iterable[Key]) -> set[Key]:
    """Those of `keys` whose outermost module, such as a stream's decoder, has no part in `known`."""
    modules = {key[1] for key in known}
    return {key for key in keys if key[1] not in modules}


def _layers(keys: Iterable[Key]) -> str:
    return ", ".join(sorted({"/".join(key[1:-1]) for key in keys}))


def _misfit(source: Run, settings: Settings) -> InputError:
    names = [name for name in settings.flat() if name.startswith(("model.", "retro.", "data.features"))]
    causes = source.settings.differences(settings, [name for name in names if name not in _NOT_TAKEN_OVER])
    return InputError(
        f"{source.folder}: its weights do not fit this network ({causes or 'their names or shapes differ'}); "
        "leave such settings as they are in that run, or train without --init-from"
    )
