"""Points as fixed-size binary records, which PLY, PCD and NumPy files share."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import BinaryIO

import numpy as np

from pb_jax.io.cloud import PointCloud, spans
from pb_jax.io.fields import AXES, LazyFields
from pb_jax.io.streams import read_at


def record_type(types: Mapping[str, np.dtype], order: str) -> np.dtype:
    return np.dtype(list(types.items())).newbyteorder("<" if order == "<" else ">")


def read_records(stream: BinaryIO, start: int, count: int, dtype: np.dtype) -> Iterator[tuple[slice, np.ndarray]]:
    for rows in spans(count, dtype.itemsize):
        size = (rows.stop - rows.start) * dtype.itemsize
        yield rows, np.frombuffer(read_at(stream, start + rows.start * dtype.itemsize, size, "points"), dtype)


def packed(columns: Mapping[str, np.ndarray], dtype: np.dtype) -> memoryview:
    records = np.empty(len(next(iter(columns.values()))), dtype)
    for name in dtype.names or ():
        records[name] = columns[name]
    return records.view(np.uint8).data


def split_vectors(columns: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Each [n, k] column becomes k of [n], named `<name>_0` and so on."""
    flat: dict[str, np.ndarray] = {}
    for name, values in columns.items():
        parts = values.reshape(len(values), int(np.prod(values.shape[1:]))).T
        flat |= {name: parts[0]} if len(parts) == 1 else {f"{name}_{index}": each for index, each in enumerate(parts)}
    return flat


def cloud_of(columns: Mapping[str, np.ndarray]) -> PointCloud:
    """From [n] columns under their canonical names."""
    with np.errstate(invalid="ignore", over="ignore"):  # `checked` names a NaN or an infinity
        xyz = np.stack([columns[axis] for axis in AXES], axis=1, dtype=np.float64)
    fields = {name: each for name, each in columns.items() if name not in AXES}
    native = {name: partial(each.astype, each.dtype.newbyteorder("=")) for name, each in fields.items()}
    return PointCloud(xyz, LazyFields(native))


def label_type(present: np.dtype | None, codes: Sequence[int]) -> np.dtype:
    """The type of the field that the class goes into: its present one if that holds the codes."""
    wanted = np.array(codes, np.int64)
    if present is not None and (wanted.astype(present) == wanted).all():
        return present
    return np.dtype(np.int32)
