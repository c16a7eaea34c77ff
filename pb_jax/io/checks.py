"""The checks that every cloud passes, wherever it comes from."""

from collections.abc import Iterable, Iterator

import numpy as np

from pb_jax.errors import InputError
from pb_jax.io.cloud import LABEL, PointCloud


def require_points(name: str, count: int | None) -> None:
    """Refuse a cloud that is known to have no points."""
    if count == 0:
        raise InputError(f"{name}: the cloud has no points")


def without_holes(chunk: PointCloud) -> PointCloud:
    """Return the chunk without rows whose x, y and z are all NaN, which is how depth images store a missed ray."""
    if not np.isnan(chunk.xyz[:, 0]).any():
        return chunk
    real = ~np.isnan(chunk.xyz).all(axis=1)
    return PointCloud(chunk.xyz[real], {name: values[real] for name, values in chunk.fields.items()})


def checked(name: str, chunks: Iterable[PointCloud]) -> Iterator[PointCloud]:
    """Pass on the non-empty chunks, with finite coordinates and integer labels (-1 in place of NaN)."""
    seen = 0
    for chunk in filter(len, chunks):
        if not np.isfinite(chunk.xyz).all():
            row = int(np.isfinite(chunk.xyz).all(axis=1).argmin())
            raise InputError(f"{name}: point {seen + row + 1} has a non-finite coordinate: {chunk.xyz[row].tolist()}")
        if LABEL in chunk.fields and chunk.fields[LABEL].dtype.kind not in "iu":
            chunk = chunk.with_label(_whole(name, chunk.fields[LABEL], seen))
        seen += len(chunk)
        yield chunk
    require_points(name, seen)


def _whole(name: str, labels: np.ndarray, seen: int) -> np.ndarray:
    values = np.where(np.isnan(labels), -1, labels.astype(np.float64))
    good = (values == np.round(values)) & (np.abs(values) < 2**31)
    if not good.all():
        row = int(good.argmin())
        raise InputError(
            f"{name}: point {seen + row + 1} has the label {labels[row]!s}; labels must be 32-bit integers"
        )
    return values.astype(np.int32)
