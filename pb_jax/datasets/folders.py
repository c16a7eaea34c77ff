"""Finds and reads a data set's files in the folder that its download was unpacked to."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from pb_jax.errors import InputError

_DEPTH = 3  # the folder given, and two levels below it


@contextmanager
def file_errors() -> Iterator[None]:
    """Turn a missing or unreadable file into an `InputError` that names it. It also serves as a decorator."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}") from error


@file_errors()
def entries(folder: Path) -> list[Path]:
    """Return what `folder` holds, without hidden files and macOS litter, in the same order on every system."""
    paths = [path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX", "Icon"))]
    return sorted(paths, key=lambda path: path.name)


def entries_named(folders: Iterable[Path], pattern: str, kind: str) -> list[Path]:
    """Return the entries of `folders` whose names match `pattern`. Refuse a `kind` of thing that is there twice."""
    found: dict[str, Path] = {}
    for folder in filter(Path.is_dir, folders):
        for path in entries(folder):
            if re.fullmatch(pattern, path.name) and found.setdefault(path.name, path) != path:
                raise InputError(f"{path}: the same {kind} is also at {found[path.name]}")
    return list(found.values())


def find_release(root: Path, holds_data: Callable[[Path], object], expected: str) -> Path:
    """Return the one shallowest folder at or under `root` for which `holds_data` is true."""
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
