"""Finds the clouds among the files and folders that a user names."""

import logging
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from pb_jax.errors import InputError
from pb_jax.io.formats import FORMATS, SUFFIXES, format_of
from pb_jax.io.formats.columns import NotACloud
from pb_jax.io.options import DEFAULT_OPTIONS, ReadOptions
from pb_jax.io.reading import file_source

log = logging.getLogger(__name__)

_GENERAL = (".txt", ".csv", ".asc", ".npy", ".npz")  # suffixes that other things than clouds have too
_NOTES = re.compile(r"(read_?me|licen[cs]e).*\.txt", re.IGNORECASE)
SUMMARY_COLUMNS = ("file", "points", "density", "expected_errors")  # the first of the table that `predict` writes
_SUMMARY = re.compile(rb"\W*" + rb"\W+".join(map(str.encode, SUMMARY_COLUMNS)))  # also once a spreadsheet saved it


def find_clouds(paths: Iterable[Path], options: ReadOptions = DEFAULT_OPTIONS) -> list[Path]:
    """Return the given files and the clouds anywhere in the given folders, sorted and each once."""
    found = []
    for path in map(Path, paths):
        try:
            if path.is_dir():
                inside = _without_side_files(list(_walk(path, set())), options)
                if not inside:
                    raise InputError(f"{path}: the folder holds no point clouds ({SUFFIXES})")
                found += inside
            else:
                path.stat()
                format_of(path)
                found.append(path)
        except OSError as error:
            raise InputError(f"{error.filename}: {error.strerror}") from error
    unique: dict[str, Path] = {}
    for path in sorted(found):
        unique.setdefault(os.path.realpath(path), path)
    return list(unique.values())


def _walk(folder: Path, seen: set[Path]) -> Iterator[Path]:
    seen.add(folder.resolve())  # links may lead in a circle
    for path in sorted(folder.iterdir()):
        if path.name.startswith(".") or _NOTES.fullmatch(path.name):
            continue
        if path.is_dir():
            if path.resolve() not in seen:
                yield from _walk(path, seen)
        elif path.suffix.lower() in FORMATS and not _is_summary(path):
            yield path


def _is_summary(path: Path) -> bool:
    if not (path.suffix.lower() == ".csv" and path.is_file() and os.access(path, os.R_OK)):
        return False
    with path.open("rb") as stream:
        return bool(_SUMMARY.match(stream.read(100)))


def _without_side_files(files: list[Path], options: ReadOptions) -> list[Path]:
    """Drop READMEs, tile indexes and the like. A doubtful table among its own kind stays, to be reported."""
    clouds, doubtful = [], {}
    for path in files:
        try:
            if path.suffix.lower() in _GENERAL:
                file_source(path, options)
            clouds.append(path)
        except NotACloud as error:
            log.debug("Left out %s", error)
        except InputError as error:
            doubtful[path] = error
    kinds = {path.suffix.lower() for path in clouds}
    for path, doubt in doubtful.items():
        if not kinds or path.suffix.lower() in kinds:
            clouds.append(path)
        else:
            log.warning("Left out %s", doubt)
    return clouds
