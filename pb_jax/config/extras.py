"""The settings that a part declares for itself, as the fields of its dataclass."""

import dataclasses
import typing
from collections.abc import Mapping
from typing import Any

import pydantic

from pb_jax.config.draft import Draft
from pb_jax.config.settings import bad_setting, unknown_setting

_STORABLE = (bool, int, float, str)


def declared(part: Any, section: str) -> dict[str, Any]:
    """Return the type of each setting of `part`, a class or an instance, under a name such as "model.width".

    Only fields that hold numbers, text or tuples of those are settings, since a run stores them as JSON.
    """
    if not dataclasses.is_dataclass(part):
        return {}
    types = typing.get_type_hints(part if isinstance(part, type) else type(part), include_extras=True)
    fields = (one.name for one in dataclasses.fields(part) if one.init and _storable(getattr(part, one.name, 0)))
    return {f"{section}.{name}": types[name] for name in fields}


def _storable(value: Any) -> bool:
    return all(map(_storable, value)) if isinstance(value, tuple) else isinstance(value, _STORABLE)


def checked(values: Mapping[str, Any], types: Mapping[str, Any]) -> dict[str, Any]:
    """Return those of `values` that `types` names, each converted to its type. Raises if one does not fit."""
    result = {}
    for name in values.keys() & types.keys():
        try:
            result[name] = pydantic.TypeAdapter(types[name]).validate_python(values[name])
        except pydantic.ValidationError as error:
            raise bad_setting(name, error) from None
    return result


def arguments(values: Mapping[str, Any], types: Mapping[str, Any]) -> dict[str, Any]:
    """Return `checked` values under their bare keys, as a dataclass's constructor takes them."""
    return {name.partition(".")[2]: value for name, value in checked(values, types).items()}


def validated(draft: Draft, types: Mapping[str, Any]) -> Draft:
    """Convert the extra settings of `draft` to their `types`, and refuse any that has none."""
    values = draft.provisional.extras()
    if unknown := [name for name in values if name not in types]:
        raise unknown_setting(unknown[0], [*(draft.flat().keys() - values.keys()), *types])
    return draft.updated(checked(values, types))
