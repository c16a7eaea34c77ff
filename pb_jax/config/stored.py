"""Reads the settings that a folder stores, with the meaning that they had when it was written."""

from pathlib import Path
from typing import Any

from pb_jax.config import Settings
from pb_jax.errors import InputError

# A folder stores every setting of its release, so a changed default cannot reach it. Each setting added since the
# first release is listed here, with the value that behaves as releases without it did. tests/stored checks this.
BEFORE_IT_EXISTED: dict[str, Any] = {}


def stored_settings(tree: Any, path: Path) -> Settings:
    """From the {section: {key: value}} in the manifest at `path`."""
    if not (tree and isinstance(tree, dict) and all(isinstance(section, dict) for section in tree.values())):
        raise InputError(f"{path}: damaged; it holds no settings")
    values = {f"{name}.{key}": value for name, section in tree.items() for key, value in section.items()}
    try:
        return Settings().updated(BEFORE_IT_EXISTED | values)
    except InputError as error:
        raise InputError(f"{path}: damaged, or written by a later pb-jax, which needs an upgrade ({error})") from None
