"""The map between a file's class codes and the model's class indices."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from pb_jax.errors import InputError

MAX_CLASSES = 256


@dataclass(frozen=True)
class ClassTable:
    """A model's classes, in the order of its outputs, and the file codes that belong to each."""

    names: tuple[str, ...]
    codes: tuple[tuple[int, ...], ...]  # per class; the first is the one written back

    @classmethod
    def parse(cls, entries: Iterable[str]) -> "ClassTable":
        """Build a table from entries such as "vegetation=5,3,4"."""
        names, codes = [], []
        for entry in entries:
            match = re.fullmatch(r"\s*(\S.*?)\s*=\s*(\d{1,9}(?:[\s,;]+\d{1,9})*)[\s,;]*", entry)
            if not match:
                raise InputError(f"expected a class as NAME=CODE,CODE, such as vegetation=5,3,4, but got {entry!r}")
            names.append(match[1])
            codes.append(tuple(dict.fromkeys(map(int, re.findall(r"\d+", match[2])))))
        for kind, values in (("name", names), ("code", [code for own in codes for code in own])):
            if repeated := [value for value, count in Counter(values).items() if count > 1]:
                raise InputError(f"the {kind} {repeated[0]!r} is given to more than one class")
        if not 2 <= len(names) <= MAX_CLASSES:
            shown = ", ".join(names[:5]) + (", ..." if len(names) > 5 else "")
            raise InputError(f"a model needs 2 to {MAX_CLASSES} classes, but there are {len(names)}: {shown}")
        return cls(tuple(names), tuple(codes))

    def __len__(self) -> int:
        return len(self.names)

    @property
    def entries(self) -> tuple[str, ...]:
        """The table as the entries that `parse` reads."""
        return tuple(f"{name}={','.join(map(str, own))}" for name, own in zip(self.names, self.codes, strict=True))

    @property
    def written_codes(self) -> np.ndarray:
        """The code [classes] that stands for each class in an output file."""
        return np.array([own[0] for own in self.codes])

    def indices(self, codes: np.ndarray) -> np.ndarray:
        """Return the class index [N] of each of `codes` [N], or −1 for a code of no class."""
        known, index = np.array(sorted((code, i) for i, own in enumerate(self.codes) for code in own)).T
        at = np.minimum(np.searchsorted(known, codes), len(known) - 1)
        return np.where(known[at] == codes, index[at], -1).astype(np.int16)

    def split(self, code_counts: Mapping[int, int]) -> tuple[dict[str, int], dict[int, int]]:
        """Sum counts of points by code into counts by class name, and those of the codes of no class."""
        used = {code for own in self.codes for code in own}
        per_class = [sum(code_counts.get(code, 0) for code in own) for own in self.codes]
        ignored = {code: count for code, count in sorted(code_counts.items()) if code not in used}
        return dict(zip(self.names, per_class, strict=True)), ignored


def count_codes(codes: np.ndarray) -> Counter[int]:
    """Count the points of each code."""
    return Counter(dict(zip(*(part.tolist() for part in np.unique(codes, return_counts=True)), strict=True)))
