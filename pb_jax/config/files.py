"""Settings as users write them: a locked `ml_collections.ConfigDict` from a config file, or KEY=VALUE texts."""

import ast
import runpy
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from pb_jax.config import Settings
from pb_jax.errors import InputError


def _flatten(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        flat |= _flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat


def default_config() -> ConfigDict:
    """The defaults, locked so that a mistyped key fails. A config file's `get_config` starts from this."""
    return ConfigDict(Settings().model_dump(), type_safe=False).lock()


def paper_config() -> ConfigDict:
    """The defaults without all that pb-jax adds to the papers' recipes. Published experiments start from this."""
    config = default_config()
    config.data.layers = 1
    config.crop.balance = 0.0
    config.augment.update(slope=0.0, lower=0.0, pitch=0.0, banks=0.0, houses=0.0, yards=0.0, thin_probability=0.0)
    config.model.update(point_stem=False, light_streams=False)
    config.loss.update(balance=0.0, jaccard=0.0)
    return config


def from_config(config: ConfigDict | Mapping[str, Any]) -> Settings:
    """Checked settings from a whole or partial tree of values."""
    return Settings().updated(_flatten(config.to_dict() if isinstance(config, ConfigDict) else config))


def load_config(path: Path | str) -> ConfigDict:
    """Runs a Python config file and returns what its `get_config()` gives."""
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
    """{"key": value} from "key=value" strings. A value is a Python literal, or else text."""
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
