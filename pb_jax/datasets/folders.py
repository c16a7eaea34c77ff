"""Finds a data set in the folder that its download was unpacked to."""

import os
from collections.abc import Callable
from pathlib import Path

from pb_jax.errors import InputError

_DEPTH = 3  # the folder given, and two levels below it


def entries(folder: Path) -> list[Path]:
    """What a folder holds, without hidden files and macOS litter, in the same order on every system."""
    try:
        paths = [path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX", "Icon"))]
    except OSError as error:
        raise InputError(f"{folder}: {error.strerror}") from error
    return sorted(paths, key=lambda path: path.name)


def read_text(path: Path) -> str:
    """Bytes that are not UTF-8 are replaced, which leaves it to the parser to say what it expected."""
    try:
        return path.read_text("utf-8-sig", "replace")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error


def find_release(root: Path, holds_data: Callable[[Path], object], expected: str) -> Path:
    """The one shallowest folder at or under `root` for which `holds_data` is true."""
    level = [root]
    for _ in range(_DEPTH):
        found = [folder for folder in level if holds_data(folder)]
        if len(found) > 1:
            raise InputError(f"{root}: holds several copies; choose one of {', '.join(map(str, found))}")
        if found:
            return found[0]
        below = (path for folder in level for path in entries(folder))
        level = [path for path in below if os.access(path, os.R_OK | os.X_OK) and path.is_dir()]
    raise InputError(f"{root}: expected {expected} in this folder or just below it; unpack the download first")
