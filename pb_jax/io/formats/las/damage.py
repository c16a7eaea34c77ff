"""Finds damaged points in LAS and LAZ, which have no checksums.

The header's bounds are often stale or zero, so points outside them are only a reason to look closer.
"""

from typing import BinaryIO

import numpy as np

from pb_jax.io.formats.las.header import Header, column
from pb_jax.io.formats.las.laz import SECTOR_BYTES, LazReader
from pb_jax.io.streams import cut_off

_HALF_RANGE = 2**30  # random bytes, read as 32-bit coordinates, spread further than this


class DamageCheck:
    """Checks the point records of one file, chunk by chunk."""

    def __init__(self, stream: BinaryIO, header: Header, laz: LazReader | None) -> None:
        self._stream, self._header, self._laz = stream, header, laz
        with np.errstate(all="ignore"):
            bounds = np.nan_to_num((header["bounds"].T - header["offset"]) / header["scale"])
        bounds = bounds.clip(-(2**31), 2**31)
        self._low, self._high = bounds.min(axis=0) - 1, bounds.max(axis=0) + 1  # [3], in the records' steps
        if laz and not header["bounds"].any():  # the first chunk then sets them
            self._low, self._high = np.full(3, 2.0**31), np.full(3, -(2.0**31))

    def check(self, rows: slice, raw: np.ndarray) -> None:
        """Refuse the file if the records `raw` [n, point size], which are its `rows`, are damaged."""
        grid = column(raw, 0, np.dtype("3<i4"))
        outside = np.zeros(len(grid), bool)
        for values, low, high in zip(map(np.ascontiguousarray, grid.T), self._low, self._high, strict=True):
            outside |= (values < int(low)) | (values > int(high))
        if self._laz:
            self._check_compressed(self._laz, rows.start + np.flatnonzero(outside), grid[outside])
            return
        self._check_zeros(rows, raw, grid)
        narrow = 8 <= outside.sum() < len(grid) and (self._high - self._low < _HALF_RANGE / 8).all()
        if narrow and (np.ptp(grid[outside].astype(float), axis=0) > _HALF_RANGE).all():
            first = rows.start + outside.argmax() + 1
            raise cut_off(self._stream, f"from point {first} on, some lie at random, far outside its header's bounds")

    def _check_compressed(self, laz: LazReader, rows: np.ndarray, grid: np.ndarray) -> None:
        """Verify the LAZ chunks of points outside the bounds. Each sound one widens these, so few are verified."""
        while len(rows):
            sound = rows < laz.verify_chunk_of(int(rows[0]))
            low, high = np.minimum(self._low, grid[sound].min(axis=0)), np.maximum(self._high, grid[sound].max(axis=0))
            self._low = np.where(low < self._low, 2 * low - high, low)
            self._high = np.where(high > self._high, 2 * high - low, high)
            still = ((grid < self._low) | (grid > self._high)).any(axis=1)
            rows, grid = rows[still], grid[still]

    def _check_zeros(self, rows: slice, raw: np.ndarray, grid: np.ndarray) -> None:
        header = self._header
        candidates = np.flatnonzero(grid[:, 0] == 0)
        blank, run = candidates[~raw[candidates].any(axis=1)], max(SECTOR_BYTES // header.point_size - 1, 2)
        starts = blank[: 1 - run][blank[run - 1 :] - blank[: 1 - run] == run - 1]
        # Missed rays look the same, but they lie at 0, 0, 0 within the bounds, and are not counted as returns.
        at_origin = not header["offset"].any() and (self._low <= 0).all() and (self._high >= 0).all()
        if len(starts) and not (at_origin and header.counted_returns < header.count):
            raise cut_off(self._stream, f"from point {rows.start + starts[0] + 1} on, records hold nothing but zeros")
