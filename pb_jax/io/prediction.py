"""What a labelled copy gains, and where, whatever its format."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from pb_jax.errors import InputError
from pb_jax.io.cloud import LABEL

FieldsOf = Callable[[slice], Mapping[str, np.ndarray]]


def field_taken(name: str, field: str) -> InputError:
    return InputError(f"{name}: {field!r} holds other data than a class a point; choose another name with --field")


@dataclass(frozen=True)
class Prediction:
    fields_of: FieldsOf
    extras: Sequence[str]  # the float32 fields beside the class
    codes: Sequence[int]
    field: str  # where the class goes: `label`, or the name of a new field
    keep_codes: Sequence[int]

    @property
    def written_codes(self) -> list[int]:
        return [*self.codes, *self.keep_codes]

    @property
    def code_type(self) -> np.dtype:
        """The type of a new field that holds the class."""
        return np.dtype(np.uint8 if all(0 <= code <= 255 for code in self.written_codes) else np.int32)

    def places(self, foreign: Collection[str]) -> dict[str, str]:
        """The name that each extra gets: never that of a `foreign` field, which no prediction wrote."""
        places = {}
        for name in self.extras:
            places[name] = name
            while places[name] in foreign or places[name] == self.field.lower():
                places[name] = f"predicted_{places[name]}"
        return places

    def values(
        self, rows: slice, present: Mapping[str, np.ndarray], places: Mapping[str, str]
    ) -> dict[str, np.ndarray]:
        """What to write, by the name it is written under, for the rows that now have the fields `present`."""
        given = self.fields_of(rows)
        labels = np.asarray(given[LABEL])
        extras = {place: np.asarray(given[name], np.float32) for name, place in places.items()}
        if any(each.shape != (rows.stop - rows.start,) for each in [labels, *extras.values()]):
            raise ValueError(f"the prediction for rows {rows.start} to {rows.stop} is not one value a point")
        if not np.isin(labels, self.codes).all():  # the class field was sized for the codes
            raise ValueError(f"the prediction has labels that are not among the codes {list(self.codes)}")
        if len(self.keep_codes) and LABEL in present:
            labels = np.where(np.isin(present[LABEL], self.keep_codes), present[LABEL], labels)
        return {self.field: labels.astype(np.int32), **extras}
