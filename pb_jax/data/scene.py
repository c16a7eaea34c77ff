"""A prepared cloud, memory-mapped from its folder. docs/stored-data.md describes the files."""

import functools
import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from pb_jax.errors import InputError
from pb_jax.geometry.jit import kernel
from pb_jax.io.cloud import spans

FORMAT = 1
BLOCK_CELLS = 16  # cells are stored by vertical block, this many cells wide
BLOCK_BITS = 24  # per axis in a block's key
RAW_DTYPE = np.dtype([("cell", "<i4"), ("label", "<i2")])


def cell_dtype(fields: int) -> np.dtype:
    return np.dtype(
        [
            ("point", "<f8", (3,)),  # metres from the scene's origin
            ("fields", "<f4", (fields,)),  # means of the raw values
            ("normal", "<f4", (3,)),
            ("direction", "<f4", (3,)),
            ("label", "<i2"),
            ("boundary", "?"),
            ("has_direction", "?"),
        ],
        align=True,
    )


def read_versioned(path: Path, version: int) -> dict:
    """The JSON object at `path`, if this release can read its format."""
    try:
        content = json.loads(path.read_text(encoding="utf-8"))
        found = content["format"]
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path}: damaged, or not written by pb-jax ({error})") from error
    if found != version:
        raise InputError(f"{path}: has format {found}, but this release reads {version}; upgrade pb-jax")
    return content


def load_array(path: Path) -> np.ndarray:
    """A read-only map of a .npy file."""
    try:
        return np.asarray(np.load(path, mmap_mode="r"))
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"{path}: missing or cut off ({error}); delete its folder and prepare again") from error


class Scene:
    """The cells of one cloud, and the way back to its raw points."""

    def __init__(self, folder: Path, name: str, group: str = "") -> None:
        meta = read_versioned(folder / "scene.json", FORMAT)
        self.folder, self.name, self.group = folder, name, group
        self.points: int = meta["points"]  # raw
        self.grid: float = meta["grid"]
        self.origin = np.array(meta["origin"])  # [3] the least raw coordinates
        self.extent = np.array(meta["extent"])  # [3] metres
        self.field_ranges: dict[str, list[float]] = meta["fields"]  # least and greatest raw value
        self.code_counts = {int(code): count for code, count in meta["codes"].items()}
        self.cells = load_array(folder / "cells.npy")
        self._blocks = np.array(load_array(folder / "blocks.npy"))  # [3, blocks]: sorted key, start, stop

    def __len__(self) -> int:
        return len(self.cells)

    def field(self, cells: np.ndarray, name: str) -> np.ndarray:
        return cells["fields"][:, list(self.field_ranges).index(name)]

    @functools.cached_property
    def sample(self) -> np.ndarray:
        """Evenly spaced cells, enough for statistics."""
        return np.array(self.cells[:: max(1, len(self) // 20_000)])

    @functools.cached_property
    def intensity_quartiles(self) -> np.ndarray:
        return np.quantile(self.field(self.sample, "intensity"), [0.25, 0.5, 0.75])

    def raw(self, rows: slice) -> np.ndarray:
        """The cell and the class index of the raw points at `rows`."""
        return np.array(load_array(self.folder / "raw.npy")[rows])

    def raw_chunks(self) -> Iterator[np.ndarray]:
        return (self.raw(rows) for rows in spans(self.points))

    def within(self, centre: np.ndarray, radius: float, shape: str) -> tuple[np.ndarray, np.ndarray]:
        """The cells [n] in a sphere, cylinder or square column, and their squared distances over radius²."""
        return _within(
            self.cells["point"],
            self._blocks,
            self.grid * BLOCK_CELLS,
            np.asarray(centre, np.float64),
            float(radius),
            shape == "sphere",
            shape == "column",
        )


@kernel
def _within(
    points: np.ndarray,
    blocks: np.ndarray,
    block_size: float,
    centre: np.ndarray,
    radius: float,
    sphere: bool,
    column: bool,
) -> tuple[np.ndarray, np.ndarray]:
    reach = radius + 1e-6 * block_size  # a barycentre may round across its block's edge
    x0, x1 = max(int((centre[0] - reach) // block_size), 0), int((centre[0] + reach) // block_size)
    y0, y1 = max(int((centre[1] - reach) // block_size), 0), int((centre[1] + reach) // block_size)
    touched, candidates = [], 0
    for x in range(x0, x1 + 1):
        block = np.searchsorted(blocks[0], (x << BLOCK_BITS) + y0)
        while block < blocks.shape[1] and blocks[0, block] <= (x << BLOCK_BITS) + y1:
            touched.append(block)
            candidates += blocks[2, block] - blocks[1, block]
            block += 1
    rows, distances, count = np.empty(candidates, np.int64), np.empty(candidates, np.float32), 0
    for block in touched:
        for i in range(blocks[1, block], blocks[2, block]):
            dx, dy, dz = points[i, 0] - centre[0], points[i, 1] - centre[1], points[i, 2] - centre[2]
            squared = max(dx * dx, dy * dy) if column else dx * dx + dy * dy + (dz * dz if sphere else 0.0)
            rows[count], distances[count] = i, squared / radius**2
            count += squared <= radius**2
    return rows[:count], distances[:count]
