"""Settings as users write them: a locked `ml_collections.ConfigDict` from a config file, or KEY=VALUE texts."""

import ast
import runpy
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from pb_jax.config.draft import Draft
from pb_jax.config.settings import flattened
from pb_jax.errors import InputError


def from_config(config: ConfigDict | Mapping[str, Any]) -> Draft:
    """Check a whole or partial tree of values, and lay it over the defaults."""
    return Draft.of(flattened(config.to_dict() if isinstance(config, ConfigDict) else config))


def load_config(path: Path | str) -> ConfigDict:
    """Run a Python config file, and return what its `get_config()` gives.

    Args:
        path: The file. It is a program, so load only files that you trust.

    Example:
        config = pb_jax.load_config("configs/s3dis_kpconv.py")
        config.model.width = 64
    """
    if not Path(path).is_file():
        raise InputError(f"{path}: no such config file")
    try:
        namespace = runpy.run_path(str(path))
        if "get_config" not in namespace:
            raise InputError("it defines no get_config()")
        config = namespace["get_config"]()
        from_config(config)
    except Exception as error:  # the user's own code: whatever it raises is a fault of that file
        raise InputError(f"{path}: {' '.join(str(error).split())}") from error
    return config


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """Turn "key=value" texts into a mapping. A value is a Python literal, or else text."""
    changes = {}
    for assignment in assignments:
        name, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise InputError(f"expected KEY=VALUE, such as model.width=64, but got {assignment!r}")
        try:
            changes[name] = ast.literal_eval(text)
        except (ValueError, SyntaxError):
            changes[name] = text
    return changes
