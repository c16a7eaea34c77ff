"""Which module handles which suffix. A module is imported on first use, since laspy alone takes a while.

Each has `count_points` and `read`, which take an open file and keep its own units. All but E57 have `copy`, and
those in `WRITTEN` have `check_codes`, `write` and `replaceable_fields`.
"""

import importlib
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

from pb_jax.errors import InputError

FORMATS = {".las": "las", ".laz": "las", ".ply": "ply", ".pcd": "pcd", ".e57": "e57", ".npy": "npy", ".npz": "npz"}
FORMATS |= dict.fromkeys([".xyz", ".pts", ".txt", ".csv", ".asc"], "text")
SUFFIXES = ", ".join(FORMATS)
WRITTEN = ("las", "ply")


def format_of(path: Path) -> str:
    """Return the name of a file's format, from its suffix."""
    if path.suffix.lower() not in FORMATS:
        raise InputError(f"{path}: unsupported file type; the name must end in one of {SUFFIXES}")
    return FORMATS[path.suffix.lower()]


def module_of(path: Path) -> ModuleType:
    """Return the module that handles a file."""
    name = format_of(path)
    return importlib.import_module(f"pb_jax.io.formats.{'arrays' if name in ('npy', 'npz') else name}")


def column_keywords(path: Path, columns: Sequence[str] | None) -> dict[str, Sequence[str] | None]:
    """Return the keywords for the file's module. Other formats name their fields, so one list serves a mixed folder."""
    return {"columns": columns} if format_of(path) in ("npy", "npz", "text") else {}


def optional(module: str, extra: str, name: str) -> ModuleType:
    """Import the library behind an optional format, or say which extra the file `name` needs."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"{name}: {extra.upper()} files need {module}, which cannot be imported ({error}); "
            f"in the pb-jax checkout, run: pip install '.[{extra}]'"
        ) from error
