"""Reads the settings that a folder stores, with the meaning that they had when it was written."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pb_jax.config.draft import Draft
from pb_jax.config.settings import flattened
from pb_jax.errors import InputError

# A folder stores every setting of its release, so a changed default cannot reach it. Each setting added since the
# first release is listed here, with the value that behaves as releases without it did. tests/stored checks this.
BEFORE_IT_EXISTED: dict[str, Any] = {
    "data.channels": (),
    "data.direction_reach": 1.25,
    "crop.centre": "random",
    "crop.cloud_balance": 0.0,
    "batch.reuse": 1,
    "batch.raw_share": 0.75,
    "augment.densities": (4.0, 64.0),
    "augment.mirror": 0.0,
    "model.raw_points": False,
    "model.direction_head": "linear",
    "predict.refine_below": 0.97,
    "predict.margin": 1,
    "predict.asprs": False,
    "optimizer.freeze_norm": False,
}
# Augmentations that release 0.1.0 had. They are left out when its settings are read.
RETIRED = ("augment.lower", "augment.pitch", "augment.banks", "augment.houses", "augment.yards")


def stored_settings(tree: Any, path: Path) -> Draft:
    """Read the {section: {key: value}} of the manifest at `path`."""
    if not (tree and isinstance(tree, dict) and all(isinstance(section, dict) for section in tree.values())):
        raise InputError(f"{path}: damaged; it holds no settings")
    values = BEFORE_IT_EXISTED | {
        name: _tuples(value) for name, value in flattened(tree).items() if name not in RETIRED
    }
    with reading(path):
        draft = Draft().updated(values)
    if "data.preset" in values:
        return draft
    # Release 0.1.0 chose the preset by the grid, and measured heights from the ground under roofs in every scan.
    preset = "airborne" if draft.provisional.data.grid >= 0.1 else "generic"
    return draft.updated({"data.preset": preset, "data.roofs": True})


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Blame the file at `path` for a setting that the block cannot use."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: damaged, or written by a later pb-jax, which needs an upgrade ({error})") from None


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value
