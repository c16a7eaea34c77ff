"""One cloud to one scene folder: grid subsampling, normals and targets, a tile at a time."""

import json
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from pb_jax.config.classes import ClassTable, count_codes
from pb_jax.config.settings import DataSettings
from pb_jax.errors import InputError
from pb_jax.geometry.boundaries import boundary_targets
from pb_jax.geometry.grid import assign_cells, cell_labels, cell_means, cell_representatives
from pb_jax.geometry.knn import KDTree
from pb_jax.geometry.normals import fit_planes
from pb_jax.io import LABEL, Source, atomic_path
from pb_jax.scenes import scene
from pb_jax.scenes.outline import inside, outline
from pb_jax.scenes.tiling import read_spill, tiles
from pb_jax.system import mapped

TILE_POINTS = 2_000_000
MAX_POINTS = 2**31 - 1
_RESOLUTION = 1e-6  # metres
MAX_CELLS_ACROSS = 2**36


@dataclass(frozen=True)
class Preparation:
    """Everything but the input that decides what a scene holds."""

    grid: float
    layers: int
    subsample: bool
    fields: tuple[str, ...]
    normal_neighbors: int  # 0: no normals
    classes: ClassTable | None  # None: no labels and no targets
    boundary_neighbors: int
    boundary_on: str
    zero_boundary_direction: bool

    @classmethod
    def of(cls, data: DataSettings, fields: tuple[str, ...], *, labelled: bool, normals: bool) -> "Preparation":
        """Take from the settings what preparation depends on. `fields` are those that the features read."""
        return cls(
            data.grid,
            data.layers,
            data.subsample,
            fields,
            data.normal_neighbors if normals else 0,
            data.classes if labelled else None,
            data.boundary_neighbors,
            data.boundary_on,
            data.zero_boundary_direction,
        )


class Context(NamedTuple):
    """Points from the margins of adjacent clouds. They fill cells of the scene, but are none of its raw points."""

    frame: np.ndarray  # [2, 3] metres: the box around the cloud and its neighbours, which places the grid
    margins: Sequence[Path]  # files of `record_dtype`, each with the row −1


def record_dtype(fields: int) -> np.dtype:
    """Return the record type of a raw point with that many fields."""
    return np.dtype([("xyz", "f8", (3,)), ("fields", "f4", (fields,)), ("row", "i4"), ("label", "i2")], align=True)


@dataclass
class Tally:
    """What `read_records` counts as it goes."""

    codes: Counter[int] = field(default_factory=Counter)  # points by class code
    gaps: Counter[str] = field(default_factory=Counter)  # by field, the points that have no value


def read_records(
    source: Source, names: Sequence[str], classes: ClassTable | None = None, tally: Tally | None = None
) -> Iterator[np.ndarray]:
    """Yield the points of `source` in chunks of records, with the fields `names` and, given `classes`, labels.

    A gap in a field takes the median of its chunk, and a field that the cloud lacks is zero.
    """
    total, tally = 0, tally or Tally()
    for chunk in source.chunks():
        if total + len(chunk) > MAX_POINTS:
            raise InputError(f"{source.name}: more than {MAX_POINTS:,} points; split the file")
        records = np.empty(len(chunk), record_dtype(len(names)))
        records["xyz"], records["row"], records["label"] = chunk.xyz, np.arange(len(chunk)) + total, -1
        for name, values in zip(names, records["fields"].T, strict=True):
            values[:] = chunk.fields.get(name, np.nan)
            if (gaps := ~np.isfinite(values)).any():
                values[gaps] = 0 if gaps.all() else np.median(values[~gaps])
                tally.gaps[name] += int(gaps.sum())
        if classes is not None:
            if LABEL not in chunk.fields:
                raise InputError(f"{source.name}: has no labels (no class field)")
            records["label"] = classes.labels(chunk.fields[LABEL])
            tally.codes.update(count_codes(chunk.fields[LABEL]))
        total += len(chunk)
        yield records


def write_scene(
    source: Source, preparation: Preparation, folder: Path, workers: int = 1, context: Context | None = None
) -> None:
    """Prepare `source` into `folder`, which must not exist. Memory follows TILE_POINTS, not the cloud."""
    dtype, tally = record_dtype(len(preparation.fields)), Tally()
    with atomic_path(folder) as partial:
        bulk, strays = partial.with_name("spill"), partial.with_name("stray-spill")
        with bulk.open("wb") as stream:
            records = read_records(source, preparation.fields, preparation.classes, tally)
            own = outline(_written(records, stream), preparation.grid)
        if (span := np.ptp(own.bounds, axis=0).max()) / preparation.grid >= MAX_CELLS_ACROSS:
            raise InputError(f"{source.name}: spans {span:.3g} m, too far for a grid of {preparation.grid} m")
        # Stray points are prepared apart and stored last, so that all other cells are as they would be without.
        spills = [bulk] if (own.box == own.bounds).all() else [bulk, strays]
        if strays in spills:
            _move_outside(own.box, bulk, strays, dtype)
        with bulk.open("ab") as stream:
            for path in context.margins if context else ():
                with path.open("rb") as margin:
                    shutil.copyfileobj(margin, stream)

        origin, corner = context.frame if context else own.box
        partial.mkdir()
        counts, context_cells = _write_arrays(spills, origin, own.points, preparation, partial, workers)
        meta = {
            "format": scene.FORMAT,
            "points": own.points,
            "cells": sum(counts),
            "grid": preparation.grid,
            "origin": origin.tolist(),
            "extent": _rounded(corner - origin).tolist(),
            "own_box": _rounded(own.box - origin[None]).tolist(),
            "strays": sum(counts[1:]),
            "borrowed": context_cells,
            "fields": dict(zip(preparation.fields, own.fields[:2].T.tolist(), strict=True)),
            "codes": tally.codes,
            "gaps": tally.gaps,
        }
        (partial / "scene.json").write_text(json.dumps(meta))


def _written(chunks: Iterable[np.ndarray], stream: BinaryIO) -> Iterator[np.ndarray]:
    for records in chunks:
        stream.write(records.data)
        yield records


def _move_outside(box: np.ndarray, spill: Path, target: Path, dtype: np.dtype) -> None:
    """Moves the records outside `box` from `spill` to `target`. The others close up, in their order."""
    with spill.open("rb+") as kept, target.open("wb") as moved:
        for records in read_spill(spill, dtype):
            within = inside(records["xyz"], box)
            kept.write(records.compress(within).data)
            moved.write(records.compress(~within).data)
        kept.truncate()


def _rounded(metres: np.ndarray) -> np.ndarray:
    """Without the float noise of a far origin, which would flip points on a cell's edge."""
    return np.round(metres / _RESOLUTION) * _RESOLUTION


def _write_arrays(
    spills: Sequence[Path], origin: np.ndarray, points: int, preparation: Preparation, folder: Path, workers: int
) -> tuple[list[int], int]:
    """Writes a scene's arrays. Returns the number of cells from each spill, and of those with only context."""

    def local(records: np.ndarray) -> np.ndarray:
        return _rounded(records["xyz"] - origin[None])

    def blocks_of(records: np.ndarray) -> np.ndarray:
        flat = _rounded(records["xyz"][:, :2] - origin[None, :2])
        return _cell_coordinates(flat, preparation.grid) // scene.BLOCK_CELLS

    fields, raw = len(preparation.fields), mapped.new_file(folder / "raw.npy", (points,), scene.RAW_DTYPE)
    counts, owned, index = [0] * len(spills), 0, []
    with (folder / "cells.npy").open("wb") as stream:
        header = np.lib.format.header_data_from_array_1_0(np.empty(0, scene.cell_dtype(fields)))
        np.lib.format.write_array_header_1_0(stream, header)
        for number, spill in enumerate(spills):
            for records, own in tiles(spill, record_dtype(fields), blocks_of, TILE_POINTS):
                cells, blocks, cell_of_point = _prepare_tile(local(records), records, preparation, workers)
                kept, stored = np.logical_and.reduce((blocks >= own[:1]) & (blocks < own[1:]), axis=1), sum(counts)
                stream.write(cells.compress(kept).data)
                owned += _store_raw(raw, records, cell_of_point, kept, stored)
                keys, starts, sizes = np.unique(_block_keys(blocks[kept]), return_index=True, return_counts=True)
                index.append(np.stack([keys, stored + starts, stored + starts + sizes]))
                counts[number] += int(kept.sum())
        stream.seek(0)  # NumPy leaves room in a header for the first axis to grow
        np.lib.format.write_array_header_1_0(stream, header | {"shape": (sum(counts),)})
    table = np.hstack(index)
    np.save(folder / "blocks.npy", table.take(np.argsort(table[0], kind="stable"), axis=1))
    return counts, sum(counts) - owned


def _cell_coordinates(points: np.ndarray, grid: float) -> np.ndarray:
    return np.floor(points / grid).astype(np.int64)


def _block_keys(blocks: np.ndarray) -> np.ndarray:
    """Blocks very far apart may share a key, which is harmless: a search measures every distance."""
    return (blocks[:, 0] << scene.BLOCK_BITS) + blocks[:, 1]


def _prepare_tile(
    points: np.ndarray, records: np.ndarray, preparation: Preparation, workers: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Cells [M] in storage order, their blocks [M, 2], and the cell of each raw point [N]."""
    if preparation.subsample:
        cell_of_point, coordinates = assign_cells(points * [1, 1, preparation.layers], preparation.grid)
    else:
        cell_of_point, coordinates = np.arange(len(points)), _cell_coordinates(points, preparation.grid)
    # By block, then by position: neighbours in space become neighbours in memory, in every crop too.
    blocks, inner = np.divmod(coordinates[:, :2], scene.BLOCK_CELLS)
    position = (inner[:, 0] * scene.BLOCK_CELLS + inner[:, 1]) * 128 + coordinates[:, 2] % 128
    keys = _block_keys(blocks)
    order = np.argsort(np.searchsorted(np.unique(keys), keys) * (scene.BLOCK_CELLS**2 * 128) + position)
    rank = np.empty(len(order), np.int32)
    rank[order] = np.arange(len(order))
    cell_of_point = rank[cell_of_point]

    cells = np.zeros(len(order), scene.cell_dtype(len(preparation.fields)))
    cells["point"] = centres = cell_means(points, cell_of_point, len(cells))
    cells["fields"] = cell_means(np.ascontiguousarray(records["fields"]), cell_of_point, len(cells))
    cells["label"] = labels = cell_labels(records["label"], cell_of_point, len(cells))

    labelled = preparation.classes is not None and preparation.boundary_on != "crop"
    on_raw = preparation.subsample and preparation.boundary_on == "raw"
    k, zero = preparation.boundary_neighbors, preparation.zero_boundary_direction
    if width := max(preparation.normal_neighbors, k if labelled and not on_raw else 0):
        table = KDTree(centres).query(centres, width, workers=workers)
    if preparation.normal_neighbors:
        cells["normal"] = fit_planes(centres, table[:, : preparation.normal_neighbors], workers)[0]
    if preparation.classes:  # a partial label takes no part in these targets
        labels, raw_labels = (np.where(own < len(preparation.classes), own, -1) for own in (labels, records["label"]))
    if labelled and on_raw:
        by_cell = np.argsort(cell_of_point, kind="stable")
        points, raw_labels, owner = points[by_cell], raw_labels[by_cell], cell_of_point[by_cell]
        chosen = cell_representatives(points, (raw_labels == labels[owner]) | (labels[owner] < 0), owner, centres)
        table = KDTree(points).query(points, k, workers=workers)
        targets = boundary_targets(points, raw_labels, table, rows=chosen, zero_on_boundary=zero, workers=workers)
        cells["boundary"][owner[targets.boundary]] = True
    elif labelled:
        targets = boundary_targets(centres, labels, table[:, :k], zero_on_boundary=zero, workers=workers)
        cells["boundary"] = targets.boundary
    if labelled:
        cells["direction"], cells["has_direction"] = targets.direction, targets.has_direction
    return cells, blocks[order], cell_of_point


def _store_raw(raw: np.ndarray, records: np.ndarray, cell_of_point: np.ndarray, kept: np.ndarray, first: int) -> int:
    """Notes the stored cell and the label of each raw point whose cell is `kept`, and counts those cells."""
    own = kept[cell_of_point] & (records["row"] >= 0)
    values = np.empty(own.sum(), scene.RAW_DTYPE)
    values["cell"], values["label"] = (np.cumsum(kept) + (first - 1))[cell_of_point[own]], records["label"][own]
    mapped.scatter(raw, records["row"][own], values)
    return int(np.count_nonzero(np.bincount(cell_of_point[own])))
