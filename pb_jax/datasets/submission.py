"""Writes the file that a benchmark's test server takes: a zip with one member of class codes per cloud."""

import logging
import zipfile
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np

from pb_jax.errors import InputError
from pb_jax.io import atomic_path

log = logging.getLogger(__name__)

Labelled = Iterable[tuple[str, Iterable[np.ndarray]]]  # each cloud's name, and chunks [n] of its codes in file order


@dataclass(frozen=True)
class Submission:
    """The submission format of one benchmark."""

    classes: Mapping[str, tuple[int, ...]]
    member: Callable[[str], str]  # from a cloud's name to its path in the zip
    encode: Callable[[np.ndarray], bytes]  # codes [n]
    lacking: Callable[[list[str]], str]  # from the clouds' names to what else the server needs, or ""

    @property
    def codes(self) -> list[int]:
        """The class codes that the server takes, which are the first of each class."""
        return [own[0] for own in self.classes.values()]

    def warn_if_incomplete(self, where: Path, names: list[str]) -> None:
        """Log a warning about the folder `where` if the server needs more clouds than `names`."""
        if lacking := self.lacking(names):
            log.warning("%s: the benchmark also needs %s", where, lacking)

    def write(self, path: Path, clouds: Labelled) -> None:
        """Write the zip to `path`. It holds one chunk at a time, so `clouds` may predict as it goes."""
        written = {PurePosixPath()}  # members and their folders
        with atomic_path(path) as scratch, zipfile.ZipFile(scratch, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, chunks in clouds:
                if (member := PurePosixPath(self.member(name))) in written:
                    raise InputError(f"{path}: {name} was given twice")
                for folder in reversed(member.parents):
                    if folder not in written:  # SemanticKITTI's validator wants an entry for each
                        archive.mkdir(str(folder), 0o755)
                with archive.open(str(member), "w") as stream:
                    size = sum(stream.write(self._bytes(f"{path}: {name}", codes)) for codes in chunks)
                if not size:
                    raise InputError(f"{path}: {name} has no labels")
                written |= {member, *member.parents}
            if not archive.namelist():
                raise InputError(f"{path}: there are no clouds to submit")

    def _bytes(self, where: str, codes: np.ndarray) -> bytes:
        if codes.ndim != 1 or not np.isin(codes, self.codes).all():
            raise InputError(f"{where} needs one class code per point, out of {', '.join(map(str, self.codes))}")
        return self.encode(codes)
