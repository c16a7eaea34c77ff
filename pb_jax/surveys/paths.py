"""Which files `predict_files` labels, and where each copy goes."""

import os
from collections.abc import Sequence
from pathlib import Path

from pb_jax.errors import InputError
from pb_jax.io import ReadOptions, find_clouds, labelled_name
from pb_jax.scenes.store import Prepared
from pb_jax.surveys.receipts import Receipt


def targets_of(named: Sequence[Path], out: Path, columns: Sequence[str] | None = None) -> dict[Path, Path]:
    """The target of each cloud in the `named` files and folders: the file `out`, or a name in the folder `out`."""
    if not named:
        raise InputError("no data were given")
    if prepared := next(filter(Prepared.is_at, named), None):
        raise InputError(f"{prepared}: is prepared data; name the cloud files to label")
    paths = _without_results(find_clouds(named, ReadOptions(columns)), named, out)
    if out.is_file() or (out.suffix and not out.is_dir()):
        if len(paths) > 1:
            raise InputError(f"{out}: names a file, but there are {len(paths)} clouds to label; name a folder")
        targets = {paths[0]: out}
    else:  # subfolders are kept, so that files of the same name stay apart
        common = os.path.commonpath([_folder_of(path) for path in named])
        targets = {path: out / _folder_of(path).relative_to(common) / labelled_name(path) for path in paths}
    _check_apart(targets)
    return targets


def _folder_of(path: Path) -> Path:
    return Path(os.path.abspath(path if path.is_dir() else path.parent))  # noqa: PTH100 - links keep their names


def _without_results(paths: list[Path], named: Sequence[Path], out: Path) -> list[Path]:
    """If `out` lies inside a named folder, the results of an earlier call are no inputs of this one."""
    out = out.resolve()
    if any(path.resolve().is_relative_to(out) for path in named):
        return paths
    return [path for path in paths if not (path.resolve().is_relative_to(out) and Receipt(path).key())] or paths


def _check_apart(targets: dict[Path, Path]) -> None:
    inputs, taken = {_identity(path) for path in targets}, dict[Path, Path]()
    for path, target in targets.items():
        if _identity(target) in inputs:
            raise InputError(f"{target}: is one of the inputs, which are never overwritten; choose another --out")
        if (other := taken.setdefault(target, path)) != path:
            raise InputError(f"{other} and {path} would both be written to {target}; label them in separate calls")


def _identity(path: Path) -> object:
    """The same for all names of a file: through links, and in any case where the file system ignores case."""
    real = path.resolve()
    try:
        status = real.stat()
    except OSError:
        return real
    return (status.st_dev, status.st_ino) if status.st_ino else real
