"""One cloud to one scene folder: grid subsampling, normals and targets, a tile at a time."""

import json
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pb_jax.config import DataSettings, given
from pb_jax.data import scene
from pb_jax.data.classes import ClassTable, count_codes
from pb_jax.data.features import required_fields
from pb_jax.data.tiling import tiles
from pb_jax.errors import InputError
from pb_jax.geometry.boundaries import boundary_targets
from pb_jax.geometry.grid import assign_cells, cell_labels, cell_means, cell_representatives
from pb_jax.geometry.knn import KDTree
from pb_jax.geometry.normals import estimate_normals
from pb_jax.io import LABEL, Source, atomic_path

TILE_POINTS = 2_000_000
MAX_POINTS = 2**31 - 1
_RESOLUTION = 1e-6  # metres
_MAX_CELLS_ACROSS = scene.BLOCK_CELLS << (scene.BLOCK_BITS - 1)


@dataclass(frozen=True)
class Preparation:
    """Everything but the input that decides what a scene holds."""

    grid: float
    subsample: bool
    fields: tuple[str, ...]
    normal_neighbors: int  # 0: no normals
    classes: ClassTable | None  # None: no labels and no targets
    boundary_neighbors: int
    boundary_on: str
    zero_boundary_direction: bool

    @classmethod
    def of(cls, data: DataSettings, *, labelled: bool, normals: bool = False) -> "Preparation":
        return cls(
            given(data.grid),
            data.subsample,
            required_fields(given(data.features)),
            data.normal_neighbors if normals or "normal" in given(data.features) else 0,
            ClassTable.parse(given(data.classes)) if labelled else None,
            data.boundary_neighbors,
            data.boundary_on,
            data.zero_boundary_direction,
        )


def write_scene(source: Source, preparation: Preparation, folder: Path, workers: int = 1) -> None:
    """Prepares `source` into `folder`, which must not exist. Memory follows TILE_POINTS, not the cloud."""
    fields = len(preparation.fields)
    dtype = np.dtype([("xyz", "f8", (3,)), ("fields", "f4", (fields,)), ("row", "i4"), ("label", "i2")], align=True)
    with atomic_path(folder) as partial:
        partial.mkdir()
        spill = partial.with_name("spill")
        meta = _spill(source, preparation, spill, dtype)
        origin = np.array(meta["origin"])

        def local(records: np.ndarray) -> np.ndarray:
            # Rounding removes the float noise of a far origin, which would flip points on a cell's edge.
            return np.round((records["xyz"] - origin[None]) / _RESOLUTION) * _RESOLUTION

        def blocks_of(records: np.ndarray) -> np.ndarray:
            return _cell_coordinates(local(records), preparation.grid)[:, :2] // scene.BLOCK_CELLS

        np.lib.format.open_memmap(partial / "raw.npy", "w+", scene.RAW_DTYPE, (meta["points"],))
        stored, index = 0, []
        with (partial / "cells.npy").open("wb") as stream:
            header = np.lib.format.header_data_from_array_1_0(np.empty(0, scene.cell_dtype(fields)))
            np.lib.format.write_array_header_1_0(stream, header)
            for records, own in tiles(spill, dtype, blocks_of, TILE_POINTS):
                cells, blocks, cell_of_point = _prepare_tile(local(records), records, preparation, workers)
                kept = np.logical_and.reduce((blocks >= own[:1]) & (blocks < own[1:]), axis=1)
                stream.write(cells.compress(kept).data)
                _store_raw(partial / "raw.npy", records, cell_of_point, kept, stored)
                keys, starts, counts = np.unique(_block_keys(blocks[kept]), return_index=True, return_counts=True)
                index.append(np.stack([keys, stored + starts, stored + starts + counts]))
                stored += int(kept.sum())
            stream.seek(0)  # NumPy leaves room in a header for the first axis to grow
            np.lib.format.write_array_header_1_0(stream, header | {"shape": (stored,)})
        table = np.hstack(index)
        np.save(partial / "blocks.npy", table.take(np.argsort(table[0]), axis=1))
        (partial / "scene.json").write_text(json.dumps(meta))


def _spill(source: Source, preparation: Preparation, path: Path, dtype: np.dtype) -> dict:
    """Copies what is needed of `source` to `path`, and returns the content of scene.json."""
    names, classes = preparation.fields, preparation.classes
    low, high = np.full(3 + len(names), np.inf), np.full(3 + len(names), -np.inf)
    total, codes = 0, Counter[int]()
    with path.open("wb") as stream:
        for chunk in source.chunks():
            if total + len(chunk) > MAX_POINTS:
                raise InputError(f"{source.name}: more than {MAX_POINTS:,} points; split the file")
            if missing := [name for name in names if name not in chunk.fields]:
                raise InputError(
                    f"{source.name}: the model needs the field {missing[0]!r}, which this cloud lacks "
                    f"(it has: {', '.join(chunk.fields) or 'only coordinates'})"
                )
            records = np.empty(len(chunk), dtype)
            records["xyz"], records["row"], records["label"] = chunk.xyz, np.arange(len(chunk)) + total, -1
            for column, name in enumerate(names):
                records["fields"][:, column] = chunk.fields[name]
            if classes is not None:
                if LABEL not in chunk.fields:
                    raise InputError(f"{source.name}: has no labels (no class field)")
                records["label"] = classes.indices(chunk.fields[LABEL])
                codes += count_codes(chunk.fields[LABEL])
            columns = [*records["xyz"].T, *records["fields"].T]
            low, high = (np.minimum(low, [c.min() for c in columns]), np.maximum(high, [c.max() for c in columns]))
            stream.write(records.data)
            total += len(chunk)
    for name, least, most in zip(names, low[3:], high[3:], strict=True):
        if not np.isfinite([least, most]).all():
            raise InputError(f"{source.name}: the field {name!r} holds non-finite values")
    extent = np.round((high - low)[:3] / _RESOLUTION) * _RESOLUTION
    if extent.max() / preparation.grid >= _MAX_CELLS_ACROSS:
        raise InputError(f"{source.name}: spans {extent.max():.3g} m, too far for a grid of {preparation.grid} m")
    return {
        "format": scene.FORMAT,
        "points": total,
        "grid": preparation.grid,
        "origin": low[:3].tolist(),
        "extent": extent.tolist(),
        "fields": dict(zip(names, np.column_stack([low, high])[3:].tolist(), strict=True)),
        "codes": codes,
    }


def _cell_coordinates(points: np.ndarray, grid: float) -> np.ndarray:
    return np.floor(points / grid).astype(np.int64)


def _block_keys(blocks: np.ndarray) -> np.ndarray:
    return (blocks[:, 0] << scene.BLOCK_BITS) + blocks[:, 1]


def _prepare_tile(
    points: np.ndarray, records: np.ndarray, preparation: Preparation, workers: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Cells [M] in storage order, their blocks [M, 2], and the cell of each raw point [N]."""
    if preparation.subsample:
        cell_of_point, coordinates = assign_cells(points, preparation.grid)
    else:
        cell_of_point, coordinates = np.arange(len(points)), _cell_coordinates(points, preparation.grid)
    # By block, then by position: neighbours in space become neighbours in memory, in every crop too.
    blocks, inner = np.divmod(coordinates[:, :2], scene.BLOCK_CELLS)
    position = (inner[:, 0] * scene.BLOCK_CELLS + inner[:, 1]) * 128 + coordinates[:, 2] % 128
    order = np.argsort(_block_keys(blocks) * (scene.BLOCK_CELLS**2 * 128) + position)
    rank = np.empty(len(order), np.int32)
    rank[order] = np.arange(len(order))
    cell_of_point = rank[cell_of_point]

    cells = np.zeros(len(order), scene.cell_dtype(len(preparation.fields)))
    cells["point"] = centres = cell_means(points, cell_of_point, len(cells))
    cells["fields"] = cell_means(np.ascontiguousarray(records["fields"]), cell_of_point, len(cells))
    cells["label"] = labels = cell_labels(records["label"], cell_of_point, len(cells))

    labelled = preparation.classes is not None
    on_raw = preparation.subsample and preparation.boundary_on == "raw"
    k, zero = preparation.boundary_neighbors, preparation.zero_boundary_direction
    if width := max(preparation.normal_neighbors, k if labelled and not on_raw else 0):
        table = KDTree(centres).query(centres, width, workers=workers)
    if preparation.normal_neighbors:
        cells["normal"] = estimate_normals(centres, table[:, : preparation.normal_neighbors], workers)
    if labelled and on_raw:
        by_cell = np.argsort(cell_of_point, kind="stable")
        points, raw_labels, owner = points[by_cell], records["label"][by_cell], cell_of_point[by_cell]
        chosen = cell_representatives(points, raw_labels == labels[owner], owner, centres)
        table = KDTree(points).query(points, k, workers=workers)
        targets = boundary_targets(points, raw_labels, table, rows=chosen, zero_on_boundary=zero, workers=workers)
        cells["boundary"][owner[targets.boundary]] = True
    elif labelled:
        targets = boundary_targets(centres, labels, table[:, :k], zero_on_boundary=zero, workers=workers)
        cells["boundary"] = targets.boundary
    if labelled:
        cells["direction"], cells["has_direction"] = targets.direction, targets.has_direction
    return cells, blocks[order], cell_of_point


def _store_raw(path: Path, records: np.ndarray, cell_of_point: np.ndarray, kept: np.ndarray, first: int) -> None:
    """Notes the stored cell and the label of each raw point whose cell is `kept`."""
    raw = np.load(path, mmap_mode="r+")
    own = kept[cell_of_point]
    rows = records["row"][own]
    raw["cell"][rows] = (np.cumsum(kept) + (first - 1))[cell_of_point[own]]
    raw["label"][rows] = records["label"][own]
