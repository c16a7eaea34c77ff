"""A look at the first points of a LAS or LAZ file, which costs far less than its first chunk."""

from pathlib import Path

import numpy as np

from pb_jax.io.cloud import LABEL
from pb_jax.io.formats.las.header import COMPRESSED, read_header
from pb_jax.io.formats.las.laz import LazReader
from pb_jax.io.formats.las.points import field_decoders
from pb_jax.io.streams import open_input, read_at

_POINTS = 50_000  # LAZ is usually compressed in blocks of this many


def first_codes(path: Path) -> np.ndarray:
    """Return the class codes [n] of the file's first points, but for those that are withheld."""
    with open_input(path) as stream:
        header = read_header(stream)
        count = min(header.count, _POINTS)
        if header["format"] & COMPRESSED:
            data = LazReader(stream, header).read(count)
        else:
            data = np.frombuffer(
                read_at(stream, int(header["points_start"]), count * header.point_size, "points"), "u1"
            )
    raw, decoders = data.reshape(count, -1), field_decoders(header)
    return decoders[LABEL](raw)[decoders["withheld"](raw) == 0]
