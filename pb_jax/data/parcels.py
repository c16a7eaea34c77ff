"""A batch as two flat buffers. Its 30 arrays would each take a transfer of their own, in twice the bytes."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from pb_jax.data.batch import Batch, batch_of, named_arrays, table_targets

_WIDE, _NARROW = 0, 1
_TYPES = np.float32, np.uint16  # row numbers are exact in float32, since `batch.capacities` are below 2²⁴


class _Entry(NamedTuple):
    """Where one array lies."""

    name: str
    shape: tuple[int, ...]  # without the pack axis
    dtype: str
    buffer: int
    start: int


Layout = tuple[_Entry, ...]


class Parcel(NamedTuple):
    """The buffers [packs, n] that hold a batch, on the host or a device, and where its arrays lie in them."""

    buffers: tuple[Any, ...]
    layout: Layout

    @classmethod
    def of(cls, batch: Batch) -> "Parcel":
        """Lay the arrays of `batch` end to end. Flags, labels and tables take 16 bits if they fit."""
        arrays, bounds, layout, ends = named_arrays(batch), _bounds(batch), [], [0, 0]
        for name, array in arrays.items():
            narrow = array.dtype.kind != "f" and bounds.get(name, 0) <= np.iinfo(np.uint16).max
            buffer = _NARROW if narrow else _WIDE
            layout.append(_Entry(name, array.shape[1:], array.dtype.name, buffer, ends[buffer]))
            ends[buffer] += array[0].size
        buffers = tuple(np.empty((len(batch.features), end), kind) for end, kind in zip(ends, _TYPES, strict=True))
        for entry in layout:
            np.copyto(_part(buffers, entry), arrays[entry.name], casting="unsafe")  # the label −1 wraps round
        return cls(buffers, tuple(layout))

    def unpacked(self) -> Batch:
        """Return the batch as it was. This works on NumPy's arrays, and inside `jax.jit`."""
        arrays = {entry.name: _part(self.buffers, entry) for entry in self.layout}
        arrays["labels"] = arrays["labels"].astype(np.int16)
        return batch_of({entry.name: arrays[entry.name].astype(entry.dtype) for entry in self.layout})


def built_parcel(batch_at: Callable[[int], Batch], number: int) -> Parcel:
    """Build a batch, and return it as a parcel."""
    return Parcel.of(batch_at(number))


def _part(buffers: tuple[Any, ...], entry: _Entry) -> Any:
    return buffers[entry.buffer][:, entry.start : entry.start + math.prod(entry.shape)].reshape(-1, *entry.shape)


def _bounds(batch: Batch) -> dict[str, int]:
    """The greatest value of each array that may hold a large one. Every crop has a point on the coarsest level."""
    sizes = batch.sizes.tolist()
    bounds = {"raw_up": sizes[0], "raw_crop": sizes[-1]}
    for level in range(len(sizes)):
        targets = table_targets(level) | {"crop": -1}
        bounds |= {f"level{level}_{name}": sizes[min(into, len(sizes) - 1)] for name, into in targets.items()}
    return bounds
