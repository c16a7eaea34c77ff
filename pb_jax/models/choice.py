"""Finds the backbone that a name stands for, and gives it its settings."""

import dataclasses
import os
import pkgutil
import sys
from typing import Any

from pb_jax.config import Settings, extras
from pb_jax.config.settings import ModelSettings
from pb_jax.errors import InputError
from pb_jax.models.backbone import Backbone
from pb_jax.models.backbones import builtin_backbones

Choice = Backbone | type[Backbone]

_SUPPLIED = {"model.grid": "data.grid", "model.levels": "model.levels"}  # fields that take a general setting's value


def _class_of(choice: Any) -> type:
    return choice if isinstance(choice, type) else type(choice)


def name_of(choice: Choice) -> str:
    """Return the value of `model.backbone` for a backbone: its built-in name, or else "module:Class"."""
    kind = _class_of(choice)
    builtin = (name for name, other in builtin_backbones().items() if other is kind)
    return next(builtin, f"{kind.__module__}:{kind.__name__}")


def same_name(one: str, other: str) -> bool:
    """Return whether two values of `model.backbone` name the same class. It may have moved to another module."""
    return one.partition(":")[1:] == other.partition(":")[1:] if ":" in one else one == other


def find_backbone(wanted: Any) -> Choice:
    """Return the backbone that the user gave, importing it if it is written as "package.module:Name"."""
    found = wanted
    if isinstance(wanted, str) and ":" in wanted:
        sys.path += [] if os.curdir in sys.path else [os.curdir]  # a command, unlike a script, does not look there
        try:
            found = pkgutil.resolve_name(wanted)
        except (ImportError, AttributeError, ValueError) as error:
            raise InputError(f"the backbone {wanted!r} cannot be imported: {error}") from error
    elif isinstance(wanted, str) and (found := builtin_backbones().get(wanted)) is None:
        names = ", ".join(sorted(builtin_backbones()))
        raise InputError(f"setting model.backbone cannot be {wanted!r}: choose from {names}, or package.module:Name")
    if not issubclass(_class_of(found), Backbone):
        raise InputError(f"the backbone {wanted!r} is no subclass of pb_jax.models.Backbone, nor an instance of one")
    if _class_of(found).__hash__ is None:
        raise InputError(f"the backbone {name_of(found)} must be hashable; declare it with @dataclass(frozen=True)")
    return found


def setting_types(choice: Choice) -> dict[str, Any]:
    """Return the type of each of a backbone's own settings, under names such as "model.width"."""
    types = {name: kind for name, kind in extras.declared(choice, "model").items() if name not in _SUPPLIED}
    if taken := [name for name in ModelSettings.model_fields if f"model.{name}" in types]:
        raise InputError(f"the backbone's field {taken[0]!r} has the name of the setting model.{taken[0]}; rename it")
    return types


def builtin_setting_names() -> set[str]:
    """Return the names of the settings that any built-in backbone has."""
    return {name for kind in builtin_backbones().values() for name in setting_types(kind)}


def setting_values(choice: Choice) -> dict[str, Any]:
    """Return the values that an instance holds, or the defaults of a class, under the names of `setting_types`."""
    return {name: getattr(choice, name.removeprefix("model."), None) for name in setting_types(choice)}


def configured(choice: Choice, settings: Settings) -> Backbone:
    """Return an instance of the backbone whose fields hold the values in `settings`."""
    flat = settings.flat()
    values = extras.arguments(
        flat | {name: flat[own] for name, own in _SUPPLIED.items()}, extras.declared(choice, "model")
    )
    if not isinstance(choice, type):
        return dataclasses.replace(choice, **values) if dataclasses.is_dataclass(choice) else choice
    try:
        return choice(**values)
    except TypeError as error:
        raise InputError(f"the backbone {name_of(choice)} cannot be made: {error}") from error
