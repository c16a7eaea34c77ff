"""What a user can say about a cloud that its file does not: column names, the up axis and the units."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pb_jax.errors import InputError
from pb_jax.io.units import FOOT, US_FOOT

_METRES = {"m": 1.0, "cm": 0.01, "mm": 0.001, "ft": FOOT, "us-ft": US_FOOT}
# Matched against the letters alone, in lower case.
_SPELLINGS = {
    "m": "m|met(er|re)s?",
    "cm": "cm|centimet(er|re)s?",
    "mm": "mm|millimet(er|re)s?",
    "ft": "(int(l|ernational)?)?(ft|foot|feet)",
    "us-ft": "(us|survey|ussurvey)(ft|foot|feet)|(ft|foot|feet)us|sft",
}
_LABEL_FIELD = re.compile(r"label\s*=\s*(.+)", re.IGNORECASE)
# For each up axis, the input's axes that become the model's x, y and z. Each is a rotation, never a mirror image.
_FRAMES = {"z": "x y z", "-z": "x -y -z", "y": "x -z y", "-y": "x z -y", "x": "y z x", "-x": "y -z -x"}


@dataclass(frozen=True, init=False)
class ReadOptions:
    """How to read clouds. Each value is checked and kept in one spelling, and `None` leaves it to the file.

    Args:
        columns: The columns of a text file or plain NumPy array, in order, as "x,y,z,label" or a list. `_` skips one.
            In any format, "label=NAME" takes the classes from the field of that name.
        up: The input's axis that points up: "x", "y" or "z", with a minus sign if it points down.
        units: The unit of the coordinates, in place of what the file states: "m", "cm", "mm", "ft" or "us-ft".
            A pair such as "m,ft" gives the horizontal and the vertical unit.

    Example:
        >>> ReadOptions(up="Y", units="metres, US survey feet")
        ReadOptions(columns=None, up='y', units='m,us-ft')
    """

    columns: tuple[str, ...] | None
    up: str | None
    units: str | None

    def __init__(
        self,
        columns: str | Sequence[str] | None = None,
        up: str | None = None,
        units: str | Sequence[str] | None = None,
    ) -> None:
        object.__setattr__(self, "columns", None if columns is None else _items(columns))
        object.__setattr__(self, "up", None if up is None else _axis(up))
        object.__setattr__(self, "units", None if units is None else _units(units))

    @property
    def column_names(self) -> tuple[str, ...] | None:
        """The names of a table's columns, in order, if they were given."""
        return tuple(item for item in self.columns or () if not _LABEL_FIELD.fullmatch(item)) or None

    @property
    def label_field(self) -> str | None:
        """The NAME of "label=NAME" among the columns."""
        return next((match[1] for match in map(_LABEL_FIELD.fullmatch, self.columns or ()) if match), None)

    @property
    def input_axes(self) -> str:
        """The input's names for the model's x, y and z, such as "xzy"."""
        return re.sub("[- ]", "", _FRAMES[self.up or "z"])

    @property
    def metres_per_unit(self) -> np.ndarray | None:
        """The size of the given units along the input's x, y and z, [3], or `None` if none were given."""
        if self.units is None:
            return None
        sizes = [_METRES[name] for name in self.units.split(",")]
        return np.abs(self.to_input_axes(np.array([sizes[0], sizes[0], sizes[-1]])))

    def to_model_axes(self, vectors: np.ndarray) -> np.ndarray:
        """Rotate points or vectors [..., 3] from the input's axes to the model's, in which z is up."""
        return vectors if self.up in (None, "z") else vectors @ self._rotation(vectors.dtype).T

    def to_input_axes(self, vectors: np.ndarray) -> np.ndarray:
        """Rotate vectors [..., 3], such as predicted directions, from the model's axes back to the input's."""
        return vectors if self.up in (None, "z") else vectors @ self._rotation(vectors.dtype)

    def _rotation(self, dtype: np.dtype) -> np.ndarray:
        matrix = np.zeros((3, 3), np.promote_types(dtype, np.int8))
        for row, axis in zip(matrix, _FRAMES[self.up or "z"].split(), strict=True):
            row["xyz".index(axis[-1])] = -1 if axis.startswith("-") else 1
        return matrix


def _items(given: str | Sequence[str]) -> tuple[str, ...]:
    items = given if np.iterable(given) and not isinstance(given, str) else str(given).split(",")
    return tuple(str(item).strip() for item in items)


def _axis(given: str) -> str:
    if (axis := str(given).strip().lower().removeprefix("+")) not in _FRAMES:
        raise InputError(f"--up must be x, y or z, or one with a minus sign as in --up=-y, not {given!r}")
    return axis


def _units(given: str | Sequence[str]) -> str:
    words = [re.sub(r"[-_. ]", "", item.lower()) for item in _items(given)]
    names = [name for word in words for name, pattern in _SPELLINGS.items() if re.fullmatch(pattern, word)]
    if len(names) != len(words) or len(names) not in (1, 2):
        raise InputError(
            f"--units must be one of {', '.join(_METRES)}, or a horizontal and a vertical one as in m,ft; not {given!r}"
        )
    return ",".join(dict.fromkeys(names))


DEFAULT_OPTIONS = ReadOptions()
