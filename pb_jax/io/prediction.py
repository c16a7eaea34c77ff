"""What a labelled copy gains, and where, whatever its format."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from pb_jax.errors import InputError
from pb_jax.io.cloud import LABEL
from pb_jax.io.fields import AXES

FieldsOf = Callable[[slice], Mapping[str, np.ndarray]]


def field_taken(name: str, field: str) -> InputError:
    """Return the error for a class field whose name belongs to other data."""
    return InputError(f"{name}: {field!r} holds other data than a class a point; choose another name with --field")


@dataclass
class PredictedFields:
    """The fields that one labelled copy gains, handed out chunk by chunk and in order."""

    fields_of: FieldsOf
    extras: Sequence[str]  # the float32 fields beside the class
    codes: Sequence[int]  # all that the class may be
    field: str  # where the class goes: `label`, or the name of a new field
    holes: int = 0  # rows so far that were not points

    def places(self, foreign: Collection[str]) -> dict[str, str]:
        """Return the name that each extra gets: never that of a `foreign` field, which no prediction wrote."""
        places = {}
        for name in self.extras:
            places[name] = name
            while places[name] in foreign or places[name] == self.field.lower():
                places[name] = f"predicted_{places[name]}"
        return places

    def values(
        self, rows: slice, present: Mapping[str, np.ndarray], places: Mapping[str, str]
    ) -> dict[str, np.ndarray]:
        """Return what to write, by name, for the file's next `rows`, which now have the fields `present`.

        A row whose x, y and z are all NaN is not a point. It keeps its class, and gets 0 in new fields.
        """
        count, first = rows.stop - rows.start, rows.start - self.holes
        holes = np.isnan([present[axis] for axis in AXES]).all(axis=0) if "x" in present else np.zeros(count, bool)
        self.holes += int(holes.sum())
        values = {self.field: np.zeros(count, np.int32)} | {
            name: np.zeros(count, np.float32) for name in places.values()
        }
        if not holes.all():
            given, points = self._checked(slice(first, rows.stop - self.holes)), ~holes if holes.any() else slice(None)
            for name, place in {LABEL: self.field, **places}.items():
                values[place][points] = given[name]
        if self.field == LABEL and LABEL in present:
            kept = holes & np.isfinite(present[LABEL])
            values[LABEL][kept] = present[LABEL][kept]
        return values

    def _checked(self, points: slice) -> Mapping[str, np.ndarray]:
        given = self.fields_of(points)
        if any(np.shape(given[name]) != (points.stop - points.start,) for name in [LABEL, *self.extras]):
            raise ValueError(f"the prediction for rows {points.start} to {points.stop} is not one value a point")
        if not np.isin(given[LABEL], self.codes).all():  # the class field was sized for the codes
            raise ValueError(f"the prediction has labels that are not among the codes {list(self.codes)}")
        return given
