"""Fine-tuning: the settings and weights that a new run takes over from a trained one."""

from collections.abc import Iterable, Mapping
from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from pb_jax.config import ClassTable, Settings
from pb_jax.config.draft import differences
from pb_jax.errors import InputError
from pb_jax.models import choice
from pb_jax.models.experiment import Experiment, Variables
from pb_jax.runs import Run
from pb_jax.system.status import say

Key = tuple[str, ...]  # collection, modules from the outside in, array

# The network, and how it is shown the points. The exceptions concern the data set or the machine.
# The augmentation stays, since its generated buildings and outliers rehearse classes that the new data may lack.
_TAKEN_OVER = ("data.", "crop.", "augment.", "model.", "retro.", "predict.", "batch.neighbors", "loss.")
_NOT_TAKEN_OVER = ("data.holdout", "data.score_absent", "crop.balance", "model.precision", "model.remat")
# A setting on the left voids those on the right when it changes, and they are derived anew.
_DEPENDENT = {
    "data.classes": ("loss.class_weights", "augment.towns", "augment.halls"),
    "loss.balance": ("loss.class_weights",),
    "data.grid": ("crop.radius", "crop.max_points", "model.r"),
    "data.features": ("data.scaling", "data.channels"),
    "crop.shape": ("crop.radius", "crop.max_points"),
    "crop.radius": ("crop.max_points",),
    "model.levels": ("batch.neighbors", "retro.height"),
    "model.backbone": ("batch.neighbors",),
}


def inherited_settings(source: Settings, fixed: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings that a run takes over from `source`, given those that are `fixed` otherwise."""
    values, left_out = source.flat(), {*_NOT_TAKEN_OVER, *fixed}
    for name, dependent in _DEPENDENT.items():
        value = fixed.get(name, values[name])
        if (value.entries if isinstance(value, ClassTable) else value) != values[name]:
            left_out.update(dependent)
    return {name: value for name, value in values.items() if name.startswith(_TAKEN_OVER) and name not in left_out}


def fine_tuning_settings(lacks_classes: bool, stated: Iterable[str]) -> dict[str, Any]:
    """Return the defaults that differ in fine-tuning, but for those that the user `stated`."""
    # A rate three times as high learns a new site no better, and forgets twice as much of the others.
    values: dict[str, Any] = {"optimizer.learning_rate": 3e-4, "optimizer.freeze_norm": lacks_classes}
    return {name: value for name, value in values.items() if name not in stated}


def check_fit(source: Run, experiment: Experiment) -> None:
    """Refuse a network into which the weights of `source` do not fit."""
    before, now = source.settings, experiment.settings
    old, new = (_shapes(one.updated({"data.classes": before.data.classes})) for one in (source.experiment, experiment))
    shared = {key[1] for key in old} & {key[1] for key in new}  # a stream may be added or left out
    fits = all(old.get(key) == new.get(key) for key in old | new if key[1] in shared)
    # Equal shapes would not show these: two features may have the same width.
    if (
        fits
        and before.data.features == now.data.features
        and choice.same_name(before.model.backbone, now.model.backbone)
    ):
        return
    names = [name for name in now.flat() if name.startswith(("model.", "retro.", "data.features"))]
    causes = differences(before.flat(), now.flat(), [name for name in names if name not in _NOT_TAKEN_OVER])
    raise InputError(
        f"{source.folder}: its weights do not fit this network ({causes or 'their names or shapes differ'}); "
        "leave such settings as they are in that run, or train without --init-from"
    )


def transferred_variables(source: Run, experiment: Experiment) -> Variables:
    """Return the weights of `source`, with random ones for added streams and for classes of a new name."""
    old, new = (flatten_dict(jax.device_get(own)) for own in (source.variables, experiment.initial_variables()))
    before, now = source.classes.names, experiment.settings.data.classes.names
    kept = [name for name in now if name in before]
    rows, old_rows = ([names.index(name) for name in kept] for names in (now, before))
    axes, variables = _class_axes(experiment), dict(new)
    for key in new.keys() & old.keys():
        if key in axes:
            variables[key] = np.array(new[key])
            np.moveaxis(variables[key], axes[key], 0)[rows] = np.moveaxis(old[key], axes[key], 0)[old_rows]
        elif key[0] != "constants" or source.settings.data.grid == experiment.settings.data.grid:
            variables[key] = old[key]  # weights count in cells, but constants are in metres

    say(f"Starting from {source.folder} at step {source.step}")
    changes = {
        "new classes": [name for name in now if name not in before],
        "new parts": _modules(new) - _modules(old),
        "parts left out": _modules(old) - _modules(new),
    }
    for title, names in changes.items():
        if names:
            say(f"  {title}: {', '.join(sorted(names))}")
    return {"batch_stats": {}} | unflatten_dict(variables)


def _shapes(experiment: Experiment) -> dict[Key, tuple[int, ...]]:
    return {key: array.shape for key, array in flatten_dict(experiment.variable_shapes()).items()}


def _class_axes(experiment: Experiment) -> dict[Key, int]:
    """Find the arrays that have an entry for each class, and the axis along which they do."""
    two, three = (_shapes(experiment.updated({"data.classes": [f"{n}={n}" for n in range(count)]})) for count in (2, 3))
    return {key: int(np.argmax(np.not_equal(two[key], three[key]))) for key in two if two[key] != three[key]}


def _modules(keys: Iterable[Key]) -> set[str]:
    return {key[1] for key in keys}
