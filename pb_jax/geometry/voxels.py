"""Occupied voxels at fixed integer offsets from each other, for sparse convolution."""

import numpy as np

from pb_jax.geometry.grid import hash_slot
from pb_jax.geometry.jit import kernel


@kernel
def offset_neighbors(coordinates: np.ndarray, size: int) -> np.ndarray:
    """Find the voxel at each offset of an odd cube [N, size³], x fastest, among distinct `coordinates` [N, 3]."""
    count, volume, reach = len(coordinates), size**3, size // 2
    length = 16
    while length < 8 * count:  # most searches find nothing, and end at the first empty slot
        length *= 2
    slots = np.full(length, -1, np.int32)
    for i in range(count):
        slots[hash_slot(slots, coordinates, coordinates[i, 0], coordinates[i, 1], coordinates[i, 2])] = i
    table = np.full((count, volume), count, np.int32)
    for i in range(count):
        table[i, volume // 2] = i
        offset = 0
        for z in range(coordinates[i, 2] - reach, coordinates[i, 2] + 1):
            for y in range(coordinates[i, 1] - reach, coordinates[i, 1] + reach + 1):
                for x in range(coordinates[i, 0] - reach, coordinates[i, 0] + reach + 1):
                    # Half of the offsets suffice: each hit also fills the mirrored entry.
                    if offset == volume // 2:
                        break
                    j = slots[hash_slot(slots, coordinates, x, y, z)]
                    if j >= 0:
                        table[i, offset], table[j, volume - 1 - offset] = j, i
                    offset += 1
    return table


def octants(coordinates: np.ndarray) -> np.ndarray:
    """Return which of its parent's eight places [N] each voxel takes, x fastest."""
    odd = (coordinates & 1).astype(np.int32)
    return odd[:, 0] + 2 * odd[:, 1] + 4 * odd[:, 2]
