"""Which module handles which suffix. A module is imported on first use, since laspy alone takes a while.

Each has `count_points` and `read`, which take an open file and keep its own units. Those in `COPIED` have `copy`
(for LAS, in `las_copy`), and those in `WRITTEN` have `check_codes`, `write` and `replaceable_fields`.
"""

import importlib
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

from pb_jax.errors import InputError

FORMATS = {".las": "las", ".laz": "las", ".ply": "ply", ".pcd": "pcd", ".e57": "e57", ".npy": "npy", ".npz": "npz"}
FORMATS |= dict.fromkeys([".xyz", ".pts", ".txt", ".csv", ".asc"], "text")
SUFFIXES = ", ".join(FORMATS)
COPIED = ("las", "ply", "pcd", "npy", "npz", "text")
WRITTEN = ("las", "ply")


def format_of(path: Path) -> str:
    if path.suffix.lower() not in FORMATS:
        raise InputError(f"{path}: unsupported file type; the name must end in one of {SUFFIXES}")
    return FORMATS[path.suffix.lower()]


def module_of(path: Path) -> ModuleType:
    name = format_of(path)
    return importlib.import_module(f"pb_jax.io.formats.{'arrays' if name in ('npy', 'npz') else name}")


def column_keywords(path: Path, columns: Sequence[str] | None) -> dict[str, Sequence[str] | None]:
    """The keywords for the file's module. The other formats name their fields, so one list serves a mixed folder."""
    return {"columns": columns} if format_of(path) in ("npy", "npz", "text") else {}
