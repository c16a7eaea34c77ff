"""The record of the files that pb-jax wrote, which tells its unchanged outputs from a user's work.

Each output has a record in the hidden folder beside it, named by the output's name and content. Records therefore move
with their folder, and are never changed into that of other content, so several processes need no lock.
"""

import hashlib
import json
import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path

from pb_jax.errors import InputError
from pb_jax.io import atomic_path, write_json
from pb_jax.system.status import say
from pb_jax.system.wording import listed

RECORDS = ".pb-jax"


@dataclass(frozen=True)
class Record:
    """How an output was made."""

    key: str = ""  # a digest of all that decided its content
    original: str = ""  # for a copy whose class field is still its input's: that input's `content_id`


def content_id(path: Path) -> str:
    """Return a file's size and digest, as "size-digest"."""
    with path.open("rb") as stream:
        return f"{path.stat().st_size}-{hashlib.file_digest(stream, 'sha256').hexdigest()[:24]}"


def record_of(path: Path) -> Record | None:
    """Return the record of `path`, or `None` if the file is missing, was changed, or was not written by pb-jax."""
    path = path.resolve()
    if not (path.is_file() and (path.parent / RECORDS).is_dir()):
        return None
    with suppress(OSError):
        return _read(_record_path(path, content_id(path)))
    return None


def is_protected(path: Path) -> bool:
    """Return whether a file is write-protected, which neither stops a rename onto it nor shows in root's access."""
    return not (path.stat().st_mode & 0o222 and os.access(path, os.W_OK))


def check_replaceable(target: Path) -> None:
    """Raise an `InputError` if `target` exists and is anything but an unchanged, writable output of pb-jax."""
    if not os.path.lexists(target):
        return
    if record_of(target) is None:
        cause = "was changed since pb-jax wrote it, or is not its output"
    elif is_protected(target):
        cause = "is write-protected"
    else:
        return
    raise InputError(f"{target}: {cause}, so it is left as it is; choose another --out, or pass --overwrite")


@contextmanager
def recorded(target: Path, record: Record, *, overwrite: bool) -> Iterator[Path]:
    """Yield a path to write to, which becomes `target` when the block ends. Files written beside it follow it.

    The record is written first, so that a kill at any moment leaves no output without one.
    """
    with atomic_path(target) as partial:
        draft = partial.parent / f"{RECORDS}-draft" / target.name
        draft.parent.mkdir()
        try:
            yield draft
        except InputError as error:
            raise type(error)(str(error).replace(str(draft.parent), str(target.parent))) from error
        moves = []
        for path in draft.parent.iterdir():
            place, content = target.with_name(path.name), content_id(path)
            if path != draft and place.is_file() and content_id(place) == content:
                continue  # a side file that is there already, and may be the input's own
            if not overwrite:
                check_replaceable(place)  # again, since the user may have edited it during the work
            moves.append((path, place, content))
        for path, place, content in moves:
            write_json(_record_path(place, content), asdict(record))
            path.replace(partial if path == draft else place)


def unedited_outputs(paths: Sequence[Path]) -> dict[Path, Record]:
    """Return the records of those of `paths` that are unchanged outputs, even if renamed within their folder."""

    @cache
    def records_in(folder: Path) -> dict[str, Path]:
        return {record.name.split(".")[0]: record for record in (folder / RECORDS).glob("*.json")}

    found = {}
    for path in paths:
        records = records_in(path.resolve().parent)
        if records and path.is_file() and (content := content_id(path)) in records:
            found[path] = _read(records[content]) or Record()
    return found


def without_predictions(paths: Sequence[Path], named: Collection[Path]) -> list[Path]:
    """Return `paths` without the unedited predictions that are not `named` outright, and say which those are.

    A copy made with `--field` still has its true classes. It is left out only if its original is there too.
    """
    outright = {path.resolve() for path in named}
    outputs = unedited_outputs([path for path in paths if path.resolve() not in outright])
    sizes = {record.original.split("-")[0] for record in outputs.values() if record.original}
    present = {content_id(path) for path in paths if sizes and str(path.stat().st_size) in sizes}
    left_out = []
    for path, record in outputs.items():
        if not record.original or record.original in present:
            left_out.append(path)
        present.add(record.original)  # of several such copies, one counts
    if left_out:
        say(
            f"Left out {len(left_out):,} unedited output(s) of predict: {listed(left_out)}. "
            "To accept them, name the files themselves and not their folder"
        )
    dropped = set(left_out)
    return [path for path in paths if path not in dropped]


def _record_path(target: Path, content: str) -> Path:
    name = hashlib.sha256(os.fsencode(target.name)).hexdigest()[:8]  # the name itself may be too long to extend
    return target.parent / RECORDS / f"{content}.{name}.json"


def _read(path: Path) -> Record | None:
    with suppress(OSError, ValueError, TypeError, KeyError):
        stored = json.loads(path.read_bytes())
        return Record(stored["key"], stored["original"])
    return None
