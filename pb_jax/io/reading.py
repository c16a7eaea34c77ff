"""Turns files and arrays into sources of points in metres, with z up."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from pb_jax.errors import InputError
from pb_jax.io import coordinates, units
from pb_jax.io.checks import checked, require_points, without_holes
from pb_jax.io.cloud import LABEL, PointCloud, Source, spans
from pb_jax.io.fields import AXES, canonical, canonical_names, require_one_label
from pb_jax.io.formats import column_keywords, format_of, module_of
from pb_jax.io.options import DEFAULT_OPTIONS, ReadOptions
from pb_jax.io.sidecars import find_sidecar
from pb_jax.io.streams import LONGEST_LINE, open_input

log = logging.getLogger(__name__)


def read_cloud(
    path: Path | str, columns: str | Sequence[str] | None = None, *, up: str | None = None, units: str | None = None
) -> PointCloud:
    """Read a whole file into memory, in metres.

    Unlike the functions that train and label, it accepts coarse steps and any up axis, so that you can mend them.

    Args:
        path: A LAS, LAZ, PLY, PCD, E57, NumPy or text file.
        columns: The names of a table's columns, as "x,y,z,label"; or "label=NAME" for the field with the classes.
        up: The file's axis that points up, such as "y". The points are rotated so that z does.
        units: The file's unit, such as "ft", or its horizontal and vertical units, such as "m,ft".

    Returns:
        The points [N, 3] and their fields, each [N].

    Example:
        >>> cloud = read_cloud("tile.laz")
        >>> ground = cloud.xyz[cloud.fields["label"] == 2]
    """
    chunks = list(file_source(Path(path), ReadOptions(columns, up, units), strict=False).chunks())
    fields = {name: np.concatenate([chunk.fields[name] for chunk in chunks]) for name in chunks[0].fields}
    return PointCloud(np.concatenate([chunk.xyz for chunk in chunks]), fields)


def file_source(path: Path, options: ReadOptions = DEFAULT_OPTIONS, *, strict: bool = True) -> Source:
    """Return a file's points in metres, with z up. Its header is checked now, and its points as they are read.

    With `strict`, coordinates in coarse steps, or with an up axis that `options` does not name, are refused.
    """
    path = Path(path)
    return _for_model(stored_source(path, options), crs_of(path, options), strict)


def array_source(cloud: PointCloud, name: str = "array", options: ReadOptions = DEFAULT_OPTIONS) -> Source:
    """Return a cloud in memory as `file_source` returns a file. Its shapes are checked now."""
    stored = replace(stored_array(cloud, name), options=options)
    return _for_model(stored, units.combined(name, [], options.metres_per_unit), strict=True)


def stored_source(path: Path, options: ReadOptions) -> Source:
    """Return a file's points with their coordinates as stored."""
    module, keywords = module_of(path), column_keywords(path, options.column_names)
    with open_input(path) as stream:
        require_points(str(path), module.count_points(stream, **keywords))

    def chunks() -> Iterator[PointCloud]:
        with open_input(path) as stream:
            yield from checked(str(path), map(without_holes, module.read(stream, **keywords)))

    files = (path, prj) if (prj := find_sidecar(path, ".prj")) else (path,)
    return Source(str(path), chunks, files, format=format_of(path), options=options)


def crs_of(path: Path, options: ReadOptions) -> units.Crs:
    """Return a file's coordinate system: from `options`, or else the file itself, or else its .prj."""
    stated, name = [], str(path)
    with open_input(path) as stream:
        if format_of(path) in ("las", "ply", "e57"):
            stated = module_of(path).stated_crs(stream)
        elif (
            format_of(path) == "text"
            and ((size := module_of(path).metres_per_unit(stream, options.column_names)) != 1).any()
        ):
            stated = [units.Crs(*size.tolist())]
    if (prj := find_sidecar(path, ".prj")) and prj.stat().st_size:
        name += f" (with {prj.name})"
        with open_input(prj) as stream:
            stated.append(units.from_wkt(stream.read(LONGEST_LINE)))
    return units.combined(name, stated, options.metres_per_unit)


def stored_array(cloud: PointCloud, name: str) -> Source:
    """Return a cloud in memory with its coordinates as given, and its fields under their standard names.

    A field [N, C] becomes C fields, whose names end in `_0`, `_1` and so on.
    """
    xyz = _numeric(name, "xyz", cloud.xyz)
    if xyz.ndim != 2 or xyz.shape[1] != 3:
        raise InputError(f"{name}: xyz must have the shape [N, 3], not {list(xyz.shape)}")
    if LABEL not in cloud.fields:
        require_one_label(name, cloud.fields)
    fields: dict[str, np.ndarray] = {}
    for given, standard in zip(cloud.fields, canonical_names(cloud.fields, AXES), strict=True):
        values = _numeric(name, given, cloud.fields[given])
        if values.shape[:1] != (len(xyz),) or values.ndim > (1 if standard == LABEL else 2):
            raise InputError(f"{name}: {given!r} must have the shape [{len(xyz)}], not {list(values.shape)}")
        fields |= {standard: values} if values.ndim == 1 else {f"{standard}_{n}": one for n, one in enumerate(values.T)}

    def chunk(rows: slice) -> PointCloud:
        return PointCloud(np.asarray(xyz[rows], np.float64), {key: each[rows] for key, each in fields.items()})

    return Source(name, lambda: checked(name, map(chunk, spans(len(xyz)))))


def _numeric(name: str, field: str, values: np.ndarray) -> np.ndarray:
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise InputError(f"{name}: the rows of {field!r} differ in length") from error
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name}: {field!r} must hold numbers, not {array.dtype}")
    return array


def _for_model(stored: Source, crs: units.Crs, strict: bool) -> Source:
    """Convert to metres with z up. The coordinates are judged until one pass has accepted them."""
    name, options, accepted = stored.name, stored.options, False

    def converted() -> Iterator[PointCloud]:
        for number, chunk in enumerate(_with_chosen_label(stored)):
            if number == 0:
                factors, offsets = units.true_scale(crs, coordinates.centre(chunk.xyz)[:2])
            xyz = options.to_model_axes(chunk.xyz if (factors == 1).all() else chunk.xyz * factors + offsets)
            if number == 0 and not accepted:
                _check_first_chunk(stored, chunk, xyz, strict)
            yield PointCloud(xyz, chunk.fields)

    def chunks() -> Iterator[PointCloud]:
        nonlocal accepted
        doubtful = strict and not accepted and options.up is None
        yield from coordinates.with_z_up(name, converted()) if doubtful else converted()
        accepted = True

    return replace(stored, chunks=chunks)


def _check_first_chunk(source: Source, stored: PointCloud, metres: np.ndarray, strict: bool) -> None:
    coordinates.check_not_degrees(source.name, stored.xyz)
    if strict:
        coordinates.check_steps(source.name, metres, source.options.input_axes)
    if "segment" in stored.fields and LABEL not in stored.fields:
        log.info("%s: 'segment' may number segments; if it holds classes, give --columns label=segment", source.name)


def _with_chosen_label(source: Source) -> Iterator[PointCloud]:
    """Yield the chunks, with the field that the source's options name, if any, as their label."""
    if (field := source.options.label_field) is None:
        return source.chunks()

    def relabelled(chunk: PointCloud) -> PointCloud:
        if (found := canonical(field)) not in chunk.fields:
            raise InputError(
                f"{source.name}: has no field {field!r}; its fields are {', '.join(chunk.fields) or 'none'}"
            )
        return chunk.with_label(chunk.fields[found])

    return checked(source.name, map(relabelled, source.chunks()))
