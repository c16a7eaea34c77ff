"""Imports the library behind an optional format."""

import importlib
from types import ModuleType

from pb_jax.errors import InputError


def optional(module: str, extra: str, name: str) -> ModuleType:
    """`name` is the file that needs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"{name}: {extra.upper()} files need {module}, which cannot be imported ({error}); "
            f"in the pb-jax checkout, run: pip install '.[{extra}]'"
        ) from error
