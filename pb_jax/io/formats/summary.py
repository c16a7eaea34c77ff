"""What a writer must know of a cloud before its first byte: size, extent, units and the range of each field."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from pb_jax.io.cloud import PointCloud
from pb_jax.io.units import Crs


@dataclass(frozen=True)
class Column:
    """The type of a field, and the range of its finite values."""

    dtype: np.dtype
    low: float = np.inf
    high: float = -np.inf
    whole: bool = False  # whether all values are whole numbers

    def fits(self, low: float, high: float) -> bool:
        """Return whether all values are whole numbers from `low` to `high`."""
        return self.whole and low <= self.low and self.high <= high


@dataclass(frozen=True)
class Summary:
    """A cloud's size, extent, fields and coordinate system."""

    count: int
    low: np.ndarray  # [3], as stored
    high: np.ndarray  # [3], as stored
    columns: dict[str, Column]
    crs: Crs


def summarise(chunks: Iterable[PointCloud], crs: Crs | None = None) -> Summary:
    """Measure a cloud in one pass."""
    count, corners, columns = 0, [], dict[str, Column]()
    for chunk in chunks:
        count += len(chunk)
        corners += [chunk.xyz.min(axis=0), chunk.xyz.max(axis=0)]
        for name, values in chunk.fields.items():
            columns[name] = _extended(columns.get(name, Column(values.dtype, whole=True)), values)
    return Summary(count, np.min(corners, axis=0), np.max(corners, axis=0), columns, crs or Crs())


def _extended(column: Column, values: np.ndarray) -> Column:
    dtype, whole = np.result_type(column.dtype, values.dtype, np.uint8), column.whole  # no format has booleans
    if dtype.kind == "f":
        dtype, finite = np.dtype(np.float32 if dtype.itemsize <= 4 else np.float64), np.isfinite(values)
        whole, values = whole and bool((finite & (values == np.trunc(values))).all()), values[finite]
    ends = [values.min().item(), values.max().item()] if len(values) else []
    return Column(dtype, min([column.low, *ends]), max([column.high, *ends]), whole)
