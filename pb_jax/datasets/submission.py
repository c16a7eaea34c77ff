"""What the test servers' files share: a zip with one member of class codes per cloud."""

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
    """One benchmark's format."""

    classes: Mapping[str, tuple[int, ...]]
    member: Callable[[str], str]  # from a cloud's name to its path in the zip
    encode: Callable[[np.ndarray], bytes]  # codes [n]
    lacking: Callable[[list[str]], str]  # from the clouds' names to what else the server needs, or ""

    @property
    def codes(self) -> list[int]:
        """Those that the server takes: the first of each class."""
        return [own[0] for own in self.classes.values()]

    def warn_if_incomplete(self, where: Path, names: list[str]) -> None:
        if lacking := self.lacking(names):
            log.warning("%s: the benchmark also needs %s", where, lacking)

    def write(self, path: Path, clouds: Labelled) -> None:
        """Holds one chunk at a time, so `clouds` may predict as it goes."""
        written: dict[str, None] = {}
        folders = {PurePosixPath()}
        with atomic_path(path) as scratch, zipfile.ZipFile(scratch, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, chunks in clouds:
                if name in written:
                    raise InputError(f"{path}: {name} was given twice")
                member = PurePosixPath(self.member(name))
                for folder in reversed(member.parents):
                    if folder not in folders:  # SemanticKITTI's validator wants an entry for each
                        archive.mkdir(str(folder), 0o755)
                        folders.add(folder)
                with archive.open(str(member), "w") as stream:
                    size = sum(stream.write(self._bytes(f"{path}: {name}", codes)) for codes in chunks)
                if not size:
                    raise InputError(f"{path}: {name} has no labels")
                written[name] = None
            if not written:
                raise InputError(f"{path}: there are no clouds to submit")

    def _bytes(self, where: str, codes: np.ndarray) -> bytes:
        if codes.ndim != 1 or not np.isin(codes, self.codes).all():
            raise InputError(f"{where} needs one class code per point, out of {', '.join(map(str, self.codes))}")
        return self.encode(codes)
