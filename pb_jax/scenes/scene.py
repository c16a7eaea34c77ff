"""A prepared cloud, memory-mapped from its folder. docs/stored-data.md describes the files."""

import abc
import functools
import json
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pb_jax.errors import InputError
from pb_jax.geometry.jit import kernel
from pb_jax.io import atomic_path
from pb_jax.io.cloud import spans
from pb_jax.scenes.outline import inside
from pb_jax.system import mapped

FORMAT = 1
BLOCK_CELLS = 16  # cells are stored by vertical block, this many cells wide
BLOCK_BITS = 24  # per axis in a block's key
COLUMN_CELLS = 8192  # a cylinder or column reaches this far up and down: past any building, short of a stray point
MAX_OPEN_SCENES = 96
RAW_DTYPE = np.dtype([("cell", "<i4"), ("label", "<i2")])


def cell_dtype(fields: int) -> np.dtype:
    """Return the record type of a cell with that many fields."""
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


def full_colour(greatest: float) -> int:
    """Return the value of white in a cloud whose greatest colour value is `greatest`. Some store 8 bits × 256."""
    return 1 if greatest <= 1 else 255 if greatest <= 255 else 65280 if greatest % 256 == 0 else 65535


def read_versioned(path: Path, version: int) -> dict:
    """Read the JSON object at `path`. Raises unless it has the format `version`."""
    try:
        content = json.loads(path.read_text(encoding="utf-8"))
        found = content["format"]
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path}: damaged, or not written by pb-jax ({error})") from error
    if found != version:
        raise InputError(f"{path}: has format {found}, but this release reads {version}; upgrade pb-jax")
    return content


def load_array(path: Path) -> np.ndarray:
    """Map a .npy file into memory, read-only."""
    try:
        return np.asarray(np.load(path, mmap_mode="r"))
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"{path}: missing or cut off ({error}); delete its folder and prepare again") from error


class _Arrays(NamedTuple):
    cells: np.ndarray  # [M] of `cell_dtype`, mapped
    blocks: np.ndarray  # [3, blocks]: sorted key, start, stop
    tables: dict[str, np.ndarray]  # those of `Scene.table` that have been asked for


class _OpenScenes:
    """The arrays of the scenes used last. Each map holds a file open, and a process may have as few as 256."""

    def __init__(self) -> None:
        self._lock = threading.RLock()  # re-entered when the collector frees a scene in the middle of a call
        self._arrays = OrderedDict[object, _Arrays]()
        self._bytes_read = 0

    def get(self, key: object, folder: Path) -> _Arrays:
        with self._lock:
            if key not in self._arrays:
                blocks = np.array(load_array(folder / "blocks.npy"))
                self._arrays[key] = _Arrays(load_array(folder / "cells.npy"), blocks, {})
                if len(self._arrays) > MAX_OPEN_SCENES:
                    self._arrays.popitem(last=False)  # a thread that still uses it keeps it open until done
            self._arrays.move_to_end(key)
            return self._arrays[key]

    def close(self, key: object) -> None:
        with self._lock:
            self._arrays.pop(key, None)

    def count_read(self, size: int) -> None:
        """Releases every map's pages each time a window's worth has been read."""
        with self._lock:
            self._bytes_read += size
            if self._bytes_read > mapped.WINDOW_BYTES:
                self._bytes_read = 0
                for arrays in list(self._arrays.values()):
                    mapped.release(arrays.cells)


_OPEN = _OpenScenes()
_DERIVING = threading.Lock()  # a scene itself must stay picklable, so it cannot hold a lock


class CloudFacts(abc.ABC):
    """What features may ask about a whole cloud, wherever its points are kept."""

    name: str
    points: int  # raw
    grid: float
    origin: np.ndarray  # [3] what its records' coordinates are measured from
    field_ranges: dict[str, list[float]]  # the least and greatest raw value of each field
    gaps: dict[str, int]  # by field, the raw points that had no value

    @property
    @abc.abstractmethod
    def sample(self) -> np.ndarray:
        """Evenly spaced records, enough for statistics."""

    @abc.abstractmethod
    def points_near(self, place: np.ndarray, radius: float) -> float:
        """Return about how many raw points lie within `radius` of `place` [3]."""

    def field(self, cells: np.ndarray, name: str) -> np.ndarray:
        """Return the values [n] of the field `name` in some of this cloud's records [n]."""
        return cells["fields"][:, list(self.field_ranges).index(name)]

    @functools.cached_property
    def intensity_quartiles(self) -> np.ndarray:
        """The three quartiles of the cloud's intensity."""
        return np.quantile(self.field(self.sample, "intensity"), [0.25, 0.5, 0.75])


class Scene(CloudFacts):
    """The cells of one cloud, and the way back to its raw points. Its arrays are opened when used, by any thread."""

    def __init__(self, folder: Path, name: str, group: str = "", identity: str = "") -> None:
        meta = read_versioned(folder / "scene.json", FORMAT)
        self.folder, self.name, self.group = folder, name, group
        self.identity = identity or folder.name  # a digest of the input and settings, the same in every release
        self.points: int = meta["points"]  # raw
        self._length: int = meta["cells"]
        self.grid: float = meta["grid"]
        self.origin = np.array(meta["origin"])  # [3] the least raw coordinates, stray points aside
        self.extent = np.array(meta["extent"])  # [3] metres, likewise
        self.field_ranges: dict[str, list[float]] = meta["fields"]  # least and greatest raw value
        self.gaps: dict[str, int] = meta.get("gaps", {})  # by field, the raw points that had no value
        self.code_counts = {int(code): count for code, count in meta["codes"].items()}
        self.strays: int = meta["strays"]  # the last cells, which lie far from all the others
        # [2, 3] from the origin. Cells outside it, strays aside, are context from adjacent clouds.
        self.own_box = np.array(meta["own_box"])
        self._context_cells: int = meta["borrowed"]  # cells that hold only such context
        self._key = object()  # not the folder, which may be deleted and made anew
        weakref.finalize(self, _OPEN.close, self._key)  # an open map would keep a deleted file's disk space

    def __len__(self) -> int:
        return self._length

    @property
    def own_cells(self) -> int:
        """How many cells hold points of the cloud itself."""
        return len(self) - self._context_cells

    @property
    def cells(self) -> np.ndarray:
        """[M] records of `cell_dtype`, mapped."""
        return _OPEN.get(self._key, self.folder).cells

    def table(self, name: str, compute: Callable[["Scene"], np.ndarray]) -> np.ndarray:
        """Return an array that a feature derives from the whole scene. It is computed once, and kept in the folder."""
        tables, path = _OPEN.get(self._key, self.folder).tables, self.folder / f"{name}.npy"
        if name not in tables:
            with _DERIVING:
                if path.exists():
                    tables[name] = np.array(load_array(path))
                elif name not in tables:
                    tables[name] = compute(self)
                    with suppress(OSError), atomic_path(path) as partial:  # a prepared folder may be read-only
                        np.save(partial, tables[name])
        return tables[name]

    def cell_chunks(self) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield all cells with their rows, a chunk at a time, so that only one chunk is in memory."""
        cells = self.cells
        for rows in spans(len(cells)):
            yield rows, cells[rows]
            mapped.release(cells)

    def points_near(self, place: np.ndarray, radius: float) -> float:
        return len(self.within(place, radius, "sphere")[0]) * self.points / self.own_cells

    def near_own(self, points: np.ndarray, reach: float) -> np.ndarray:
        """Return whether each of `points` [n, 3] lies within `reach` of the cloud's own box."""
        return inside(points, self.own_box + np.array([[-reach], [reach]]))

    @property
    def sample(self) -> np.ndarray:
        """Evenly spaced cells of the cloud itself, enough for statistics. Read anew each time."""
        count = len(self) - self.strays
        cells = mapped.gather(self.cells, np.arange(0, count, max(1, count // 20_000)))
        own = self.near_own(cells["point"], self.grid)
        return cells[own] if own.any() else cells

    def raw(self, rows: slice) -> np.ndarray:
        """Return the cell and the class index of the raw points at `rows`."""
        return np.array(load_array(self.folder / "raw.npy")[rows])

    def raw_chunks(self) -> Iterator[np.ndarray]:
        """Yield `raw` for all points, a chunk at a time."""
        return (self.raw(rows) for rows in spans(self.points))

    def within(
        self, centre: np.ndarray, radius: float, shape: str, share: float = 1.0, seed: int = 0
    ) -> tuple[np.ndarray, np.ndarray]:
        """Find the cells [n] in a sphere, cylinder or square column, and their squared distances over radius².

        Only a random `share` of them, drawn from `seed`, is read.
        """
        cells, blocks, _ = _OPEN.get(self._key, self.folder)
        rows, squared = _within(
            cells["point"],
            blocks,
            self.grid * BLOCK_CELLS,
            np.asarray(centre, np.float64),
            float(radius),
            self.grid * COLUMN_CELLS,
            shape == "sphere",
            shape == "column",
            float(share),
            int(seed),
        )
        _OPEN.count_read(int(len(rows) / share) * cells.itemsize)
        return rows, squared


@kernel
def _within(
    points: np.ndarray,
    blocks: np.ndarray,
    block_size: float,
    centre: np.ndarray,
    radius: float,
    height: float,
    sphere: bool,
    column: bool,
    share: float,
    seed: int,
) -> tuple[np.ndarray, np.ndarray]:
    reach = radius + 1e-6 * block_size  # a barycentre may round across its block's edge
    x0, x1 = int((centre[0] - reach) // block_size), int((centre[0] + reach) // block_size)
    y0, y1 = int((centre[1] - reach) // block_size), int((centre[1] + reach) // block_size)
    touched, candidates = [], 0
    for x in range(x0, x1 + 1):
        block = np.searchsorted(blocks[0], (x << BLOCK_BITS) + y0)
        while block < blocks.shape[1] and blocks[0, block] <= (x << BLOCK_BITS) + y1:
            touched.append(block)
            candidates += blocks[2, block] - blocks[1, block]
            block += 1
    rows, distances, count = np.empty(candidates, np.int64), np.empty(candidates, np.float32), 0
    skip, state = 0, seed
    for block in touched:
        i = blocks[1, block] + skip
        while i < blocks[2, block]:
            dx, dy, dz = points[i, 0] - centre[0], points[i, 1] - centre[1], points[i, 2] - centre[2]
            squared = max(dx * dx, dy * dy) if column else dx * dx + dy * dy + (dz * dz if sphere else 0.0)
            rows[count], distances[count] = i, squared / radius**2
            count += squared <= radius**2 and abs(dz) <= height
            i += 1
            if share < 1:  # the gaps between kept points are geometric
                state = state * 6364136223846793005 + 1442695040888963407
                i += int(np.log((((state >> 40) & 0xFFFFFF) + 1) / 2**24) / np.log1p(-share))
        skip = i - blocks[2, block]
    return rows[:count], distances[:count]
