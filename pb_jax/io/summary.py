"""What a writer must know of a cloud before its first byte: size, extent and the range of each field."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from pb_jax.io.cloud import PointCloud


@dataclass(frozen=True)
class Column:
    dtype: np.dtype
    whole: tuple[int, int] | None = None  # the lowest and highest value, if all are whole numbers

    def fits(self, low: float, high: float) -> bool:
        return self.whole is not None and low <= self.whole[0] and self.whole[1] <= high


@dataclass(frozen=True)
class Summary:
    count: int
    low: np.ndarray  # [3] metres
    high: np.ndarray  # [3] metres
    columns: dict[str, Column]


def summarise(chunks: Iterable[PointCloud]) -> Summary:
    count, corners, columns = 0, [], dict[str, Column]()
    for chunk in chunks:
        count += len(chunk)
        corners += [chunk.xyz.min(axis=0), chunk.xyz.max(axis=0)]
        for name, values in chunk.fields.items():
            columns[name] = _extended(columns.get(name), values)
    return Summary(count, np.min(corners, axis=0), np.max(corners, axis=0), columns)


def _extended(column: Column | None, values: np.ndarray) -> Column:
    dtype = np.promote_types(values.dtype, np.uint8)  # no format has booleans
    if dtype.kind == "f":
        dtype = np.dtype(np.float32 if dtype.itemsize <= 4 else np.float64)
        if not (np.isfinite(values) & (values == np.trunc(values))).all():
            return Column(dtype)
    ends = [int(values.min()), int(values.max())]
    earlier = ends if column is None else column.whole
    return Column(dtype, None if earlier is None else (min(*ends, *earlier), max(*ends, *earlier)))
