"""The two starting points of a config file."""

from typing import Any

from ml_collections import ConfigDict

from pb_jax.airborne import presets
from pb_jax.config import Draft
from pb_jax.config.defaults import DEFAULTS, PAPER
from pb_jax.models.choice import builtin_setting_names


def _locked(values: dict[str, Any]) -> ConfigDict:
    tree = Draft().updated(values).tree()
    for name in sorted(builtin_setting_names() | presets.SETTINGS.keys()):
        section, _, key = name.partition(".")
        tree[section].setdefault(key, None)
    return ConfigDict(tree, type_safe=False).lock()


def default_config() -> ConfigDict:
    """Return the default settings, locked so that a mistyped key fails.

    `None` stands for a value that is derived from the data, or that the backbone or the preset chooses.

    Example:
        config = pb_jax.default_config()
        config.model.width = 64
        pb_jax.train("tiles", "runs/wide", config=config)
    """
    return _locked(DEFAULTS)


def paper_config() -> ConfigDict:
    """Return the settings that the published experiments start from, with nothing that pb-jax adds to the papers.

    They do not follow the defaults, so they stay the same from release to release.

    Example:
        config = pb_jax.paper_config()
        config.model.update(width=128, blocks=2)
    """
    return _locked(PAPER)
