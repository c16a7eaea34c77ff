"""Fixed-radius neighbours within one crop, by a cell list."""

import numpy as np

from pb_jax.geometry.jit import inlined, kernel

NEAREST, NEAREST_IN_ORDER, FIRST = range(3)

_MAX_CELLS = 64  # per axis; a larger extent gets larger cells, so a stray point costs no memory
_BLOCK = 32  # a loop of this fixed length compiles to vector instructions
_LAST = 2**31 - 1  # a key that is smaller than no other, to fill up the last block


@inlined
def _cell(value: float, low: float, inverse: float, cells: int) -> int:
    return int(min(max((value - low) * inverse, 0), cells - 1))


@kernel
def radius_neighbors(
    queries: np.ndarray, sources: np.ndarray, radius: float, width: int, keep: int
) -> tuple[np.ndarray, np.ndarray]:
    """Find up to `width` sources within `radius` of each query [N, width], and how many there are in all [N].

    `keep` is NEAREST, NEAREST_IN_ORDER or, for a ball query, FIRST: those of lowest index.
    """
    count, nearest = len(sources), keep != FIRST
    low, inverse, shape = np.empty(3), np.empty(3), np.empty(3, np.int64)
    for axis in range(3):
        least, most = np.inf, -np.inf
        for j in range(count):
            least, most = min(least, sources[j, axis]), max(most, sources[j, axis])
        low[axis] = least
        inverse[axis] = 1 / max(radius * 1.0001, (most - least) / _MAX_CELLS)
        shape[axis] = int((most - least) * inverse[axis]) + 1
    nx, ny, nz = shape[0], shape[1], shape[2]

    # A counting sort by cell, z fastest, makes the 27 cells around a query nine contiguous runs.
    home = np.empty(count, np.int32)
    start = np.zeros(nx * ny * nz + 2, np.uint32)
    for j in range(count):
        column = _cell(sources[j, 0], low[0], inverse[0], nx) * ny + _cell(sources[j, 1], low[1], inverse[1], ny)
        home[j] = column * nz + _cell(sources[j, 2], low[2], inverse[2], nz)
        start[home[j] + 2] += 1
    for cell in range(2, len(start)):
        start[cell] += start[cell - 1]
    ordered, index = np.empty((3, count), np.float32), np.empty(count, np.int32)
    for j in range(count):
        slot = start[home[j] + 1]
        start[home[j] + 1] += 1
        ordered[0, slot], ordered[1, slot], ordered[2, slot] = sources[j, 0], sources[j, 1], sources[j, 2]
        index[slot] = j

    table = np.empty((len(queries), width), np.int32)
    totals = np.empty(len(queries), np.int32)
    keys, found = np.empty(count + _BLOCK, np.float32), np.empty(count + width + _BLOCK, np.int32)
    ranked = keys.view(np.int32) if nearest else found  # non-negative floats order as their bits do
    row = np.full(count + width, count, np.int32)
    limit = np.float32(radius * radius)
    for i in range(len(queries)):
        x, y, z = queries[i, 0], queries[i, 1], queries[i, 2]
        cx, cy = _cell(x, low[0], inverse[0], nx), _cell(y, low[1], inverse[1], ny)
        cz = _cell(z, low[2], inverse[2], nz)
        total = np.uint64(0)
        for ix in range(max(cx - 1, 0), min(cx + 2, nx)):
            for iy in range(max(cy - 1, 0), min(cy + 2, ny)):
                base = (ix * ny + iy) * nz
                for slot in range(start[base + max(cz - 1, 0)], start[base + min(cz + 2, nz)]):
                    dx, dy, dz = ordered[0, slot] - x, ordered[1, slot] - y, ordered[2, slot] - z
                    squared = dx * dx + dy * dy + dz * dz
                    keys[total], found[total] = squared, index[slot]
                    total += np.uint64(squared <= limit)  # no branch to mispredict
        totals[i] = total
        if total <= width and keep != NEAREST_IN_ORDER:
            for slot in range(np.uint64(width)):
                table[i, slot] = found[slot] if slot < total else count
            continue
        if total > 2 * width:
            total = _thinned(keys, found, total, width, float(limit) if nearest else count, nearest)
        # Counting the smaller keys of each candidate takes vector instructions and no branch, unlike a sort.
        blocks = (np.int64(total) + _BLOCK - 1) // _BLOCK
        for slot in range(_BLOCK):
            ranked[total + np.uint64(slot)] = _LAST
        for candidate in range(total):
            key, rank = ranked[candidate], np.int32(0)
            for block in range(blocks):
                for slot in range(_BLOCK):
                    rank = np.int32(rank + (ranked[np.uint64(block * _BLOCK + slot)] < key))
            at = np.uint64(rank)
            while row[at] != count:  # equal keys take the places that follow
                at += np.uint64(1)
            row[at] = found[candidate]
        for slot in range(np.uint64(width)):
            table[i, slot] = row[slot]
        for slot in range(total):
            row[slot] = count
    return table, totals


@inlined
def _thinned(
    keys: np.ndarray, found: np.ndarray, total: np.uint64, width: int, most: float, nearest: bool
) -> np.uint64:
    """Drop candidates that cannot be among the first `width`, guessing that keys are even up to `most`."""
    cut, below = most * 1.5 * width / total, 0
    for slot in range(total):
        below += (keys[slot] if nearest else found[slot]) <= cut
    if below < width:
        return total
    kept = np.uint64(0)
    for slot in range(total):
        keys[kept], found[kept] = keys[slot], found[slot]
        kept += np.uint64((keys[slot] if nearest else found[slot]) <= cut)
    return kept
