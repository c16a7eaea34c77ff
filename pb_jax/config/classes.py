"""The map between a file's class codes and the model's class indices."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from typing import NamedTuple

import numpy as np

from pb_jax.errors import InputError

MAX_CLASSES = 256


class PartialLabel(NamedTuple):
    """Codes that stand for any of several classes, such as 1 in a tile where only the ground is classified."""

    classes: tuple[int, ...]  # indices into the table
    codes: tuple[int, ...]
    files: str = ""  # a pattern for the paths in which it holds; in those, it comes before a class's own codes


@dataclass(frozen=True)
class ClassTable:
    """A model's classes, in the order of its outputs, and the file codes that belong to each.

    A point's *label* is the index of its class, or the number of classes plus the index of its partial label.
    """

    names: tuple[str, ...]
    codes: tuple[tuple[int, ...], ...]  # per class; the first is the one written back
    partial: tuple[PartialLabel, ...] = ()

    @classmethod
    def parse(cls, entries: Iterable[str]) -> "ClassTable":
        """Build a table from entries such as "vegetation=5,3,4", "other|vegetation=65" and "other|building=1@old/*"."""
        parsed = list(map(_parsed, entries))
        known = {name for name, _, _ in parsed}
        whole = [entry for entry in parsed if not (entry[2] or ("|" in entry[0] and _parts(entry[0]) & known))]
        names, codes = [name for name, _, _ in whole], [own for _, own, _ in whole]
        everywhere = [code for _, own, files in parsed if not files for code in own]
        for kind, values in (("name", names), ("code", everywhere)):
            if repeated := [value for value, count in Counter(values).items() if count > 1]:
                raise InputError(f"the {kind} {repeated[0]!r} is given to more than one class")
        if not 2 <= len(names) <= len(parsed) <= MAX_CLASSES:
            shown = ", ".join(names[:5]) + (", ..." if len(names) > 5 else "")
            raise InputError(f"a model needs 2 to {MAX_CLASSES} classes, but there are {len(names)}: {shown}")
        partial = []
        for name, own, files in (entry for entry in parsed if entry not in whole):
            if unknown := _parts(name) - set(names):
                raise InputError(f"the partial label {name!r} names {min(unknown)!r}, which is no class")
            partial.append(PartialLabel(tuple(sorted(map(names.index, _parts(name)))), own, files))
        return cls(tuple(names), tuple(codes), tuple(partial))

    def __len__(self) -> int:
        return len(self.names)

    @property
    def entries(self) -> tuple[str, ...]:
        """The table as the entries that `parse` reads."""
        rows = [(name, own, "") for name, own in zip(self.names, self.codes, strict=True)]
        rows += [("|".join(self.names[i] for i in classes), own, files) for classes, own, files in self.partial]
        return tuple(f"{name}={','.join(map(str, own))}" + f"@{files}" * bool(files) for name, own, files in rows)

    @property
    def allowed(self) -> np.ndarray:
        """For each label, the classes that a point with it may have: [labels, classes] bool."""
        sets = [(number,) for number in range(len(self))] + [one.classes for one in self.partial]
        return np.array([[number in own for number in range(len(self))] for own in sets])

    @property
    def disjoint(self) -> np.ndarray:
        """For each two labels, whether they have no class in common: [labels, labels] bool."""
        return ~(self.allowed @ self.allowed.T)

    def for_file(self, path: str) -> "ClassTable":
        """Return the table as it holds for one cloud: partial labels for other files lose their codes."""

        def holds(pattern: str) -> bool:
            return not pattern or any(fnmatch(path.lower(), start + pattern.lower()) for start in ("", "*/"))

        return replace(self, partial=tuple(one if holds(one.files) else one._replace(codes=()) for one in self.partial))

    @property
    def written_codes(self) -> np.ndarray:
        """The code [classes] that stands for each class in an output file."""
        return np.array([own[0] for own in self.codes])

    def indices(self, codes: np.ndarray) -> np.ndarray:
        """Return the class index [N] of each of `codes` [N], or −1 for a code of no class."""
        known, index = np.array(sorted((code, i) for i, own in enumerate(self.codes) for code in own)).T
        at = np.minimum(np.searchsorted(known, codes), len(known) - 1)
        return np.where(known[at] == codes, index[at], -1).astype(np.int16)

    def labels(self, codes: np.ndarray) -> np.ndarray:
        """Return the label [N] of each of `codes` [N]: as `indices` does, but with the partial labels."""
        labels = self.indices(codes)
        for number, one in sorted(enumerate(self.partial, len(self)), key=lambda pair: bool(pair[1].files)):
            labels[np.isin(codes, one.codes)] = number if len(one.classes) > 1 else one.classes[0]
        return labels

    def split(self, code_counts: Mapping[int, int]) -> tuple[dict[str, int], dict[int, int]]:
        """Sum counts of points by code into counts by class name, and those of the codes of no class."""
        used = {code for own in (*self.codes, *(one.codes for one in self.partial)) for code in own}
        per_class = [sum(code_counts.get(code, 0) for code in own) for own in self.codes]
        ignored = {code: count for code, count in sorted(code_counts.items()) if code not in used}
        return dict(zip(self.names, per_class, strict=True)), ignored


def _parsed(entry: str) -> tuple[str, tuple[int, ...], str]:
    match = re.fullmatch(r"\s*(\S.*?)\s*=\s*(\d{1,9}(?:[\s,;]+\d{1,9})*)[\s,;]*(?:@\s*(\S.*?)\s*)?", entry)
    if not match:
        raise InputError(f"expected a class as NAME=CODE,CODE, such as vegetation=5,3,4, but got {entry!r}")
    return match[1], tuple(dict.fromkeys(map(int, re.findall(r"\d+", match[2])))), match[3] or ""


def _parts(name: str) -> set[str]:
    return {part.strip() for part in name.split("|")}


def count_codes(codes: np.ndarray) -> Counter[int]:
    """Count the points of each code."""
    return Counter(dict(zip(*(part.tolist() for part in np.unique(codes, return_counts=True)), strict=True)))
