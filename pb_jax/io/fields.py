"""What per-point fields are called, and a mapping that decodes them only on demand."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import cache

import numpy as np

from pb_jax.errors import InputError
from pb_jax.io.cloud import COLOUR, LABEL

AXES = ("x", "y", "z")
NORMAL = ("nx", "ny", "nz")

# Spelt without underscores, so that ReturnNumber, return_number and "Return Number" are one entry.
_SPELLINGS = {
    LABEL: "label labels class classes classification classid classcode semantic semantics semanticlabel "
    "semanticlabels semclass semlabel",
    "return_number": "returnnumber returnnum",
    "number_of_returns": "numberofreturns numreturns",
    "gps_time": "gpstime",
    **{colour: f"{colour[0]} diffuse{colour}" for colour in COLOUR},
    **{name: f"normal{name[1]}" for name in NORMAL},
}
_ALIASES = {spelling: name for name, spellings in _SPELLINGS.items() for spelling in spellings.split()}


def _plain(stored: str) -> str:
    return re.sub(r"\s+", "_", stored.strip().lower()).removeprefix("scalar_") or "unnamed"


def canonical(stored: str) -> str:
    """Return the standard name of a stored field, such as `label` for "Classification"."""
    return _ALIASES.get(_plain(stored).replace("_", ""), _plain(stored))


def canonical_names(stored: Iterable[str], taken: Collection[str] = ()) -> list[str]:
    """Return a distinct standard name for each stored one, and none of those `taken`.

    Of two fields with one standard name, the first that is stored under that very name wins, or else the first. The
    other becomes `extra_<its own name>`.
    """
    stored = list(stored)
    names: dict[int, str] = {}
    used = set(taken)
    for index in sorted(range(len(stored)), key=lambda i: stored[i] != canonical(stored[i])):
        name, fallback = canonical(stored[index]), _plain(stored[index])
        while name in used:
            name = fallback = f"extra_{fallback}"
        names[index] = name
        used.add(name)
    return [names[index] for index in range(len(stored))]


def require_one_label(name: str, stored: Iterable[str], where: str = "") -> None:
    """Refuse a cloud in which several fields are named like class codes. `where` says where to rename them."""
    # Data sets disagree: beside `class`, `label` is as often an instance number as a prediction.
    candidates = [field for field in stored if canonical(field) == LABEL]
    if len(candidates) > 1:
        raise InputError(
            f"{name}: {' and '.join(map(repr, candidates))} could each hold the class codes; "
            f"rename those that do not, for example to 'other_{_plain(candidates[-1])}'{where}"
        )


class LazyFields(Mapping[str, np.ndarray]):
    """A mapping that decodes each field on first use, since most of a point record is never looked at."""

    def __init__(self, decoders: Mapping[str, Callable[[], np.ndarray]]) -> None:
        self._decoders = {name: cache(decode) for name, decode in decoders.items()}

    def __getitem__(self, name: str) -> np.ndarray:
        return self._decoders[name]()

    def __contains__(self, name: object) -> bool:
        return name in self._decoders

    def __iter__(self) -> Iterator[str]:
        return iter(self._decoders)

    def __len__(self) -> int:
        return len(self._decoders)
