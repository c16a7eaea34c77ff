"""Which files `predict_files` labels, and where each copy goes."""

import os
from collections.abc import Sequence
from pathlib import Path

from pb_jax.errors import InputError
from pb_jax.io import DEFAULT_OPTIONS, ReadOptions, find_clouds, labelled_name
from pb_jax.io.formats import FORMATS
from pb_jax.scenes.store import Prepared
from pb_jax.surveys.outputs import unedited_outputs, without_predictions


def targets_of(
    named: Sequence[Path], out: str | os.PathLike[str], options: ReadOptions = DEFAULT_OPTIONS
) -> dict[Path, Path]:
    """Return the target of each cloud in the `named` files and folders: the file `out`, or a name in that folder."""
    if not named:
        raise InputError("no data were given")
    if prepared := next(filter(Prepared.is_at, named), None):
        raise InputError(f"{prepared}: is prepared data; name the cloud files to label")
    paths, one_file = find_clouds(named, options), names_a_file(out, named)
    common = os.path.commonpath([_folder_of(path) for path in named])
    # Subfolders are kept, so that files of the same name stay apart.
    targets = {
        path: Path(out) if one_file else out / _folder_of(path).relative_to(common) / labelled_name(path)
        for path in paths
    }
    targets = {path: targets[path] for path in _without_results(targets, named, Path(out))}
    if one_file and len(targets) > 1:
        raise InputError(f"{out}: names a file, but there are {len(targets)} clouds to label; name a folder")
    _check_apart(targets)
    return targets


def names_a_file(out: str | os.PathLike[str], named: Sequence[Path]) -> bool:
    """Return whether `out` is the one file to write for the `named` inputs, and not a folder."""
    path = Path(out)
    if path.is_dir() or os.fspath(out).endswith(("/", os.sep)):
        return False
    # "a.obj" for a single file asks for a format, to be refused, where "v1.2" does not.
    like_a_format = path.suffix[1:].isalpha() and len(named) == 1 and not named[0].is_dir()
    return path.is_file() or path.suffix.lower() in FORMATS or like_a_format


def _folder_of(path: Path) -> Path:
    return Path(os.path.abspath(path if path.is_dir() else path.parent))  # noqa: PTH100 - links keep their names


def _without_results(targets: dict[Path, Path], named: Sequence[Path], out: Path) -> list[Path]:
    """Return the inputs without what earlier calls left in the named folders, unless those hold nothing else."""
    paths, out = list(targets), out.resolve()
    if not any(path.resolve().is_relative_to(out) for path in named):
        # Whatever lies where another file's copy goes is a result, corrected or not.
        places = {target.resolve() for path, target in targets.items() if target.resolve() != path.resolve()}
        paths = [path for path in paths if not (path.resolve() in places and path.resolve().is_relative_to(out))]
    return paths if len(unedited_outputs(paths)) == len(paths) else without_predictions(paths, named)


def _check_apart(targets: dict[Path, Path]) -> None:
    inputs, taken = {_identity(path) for path in targets}, dict[Path, Path]()
    for path, target in targets.items():
        if _identity(target) in inputs:
            raise InputError(f"{target}: is one of the inputs, which are never overwritten; choose another --out")
        if (other := taken.setdefault(target, path)) != path:
            raise InputError(f"{other} and {path} would both be written to {target}; label them in separate calls")


def _identity(path: Path) -> object:
    """Return what is the same for all names of a file: through links, and where the file system ignores case."""
    real = path.resolve()
    try:
        status = real.stat()
    except OSError:
        return real
    return (status.st_dev, status.st_ino) if status.st_ino else real
