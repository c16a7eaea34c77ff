"""Writes new clouds and labelled copies, in the format that the target's suffix names."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import numpy as np

from pb_jax.errors import InputError
from pb_jax.io import las, las_copy, ply
from pb_jax.io.atomic import atomic_path
from pb_jax.io.cloud import LABEL, PointCloud, Source, spans
from pb_jax.io.fields import FieldsOf, prediction_name
from pb_jax.io.reading import array_source, check_header, file_source, format_of
from pb_jax.io.streams import open_input
from pb_jax.io.summary import Column, summarise


def write_cloud(path: Path, cloud: PointCloud) -> None:
    """Writes a new LAS, LAZ or PLY file."""
    path = Path(path)
    _check_target(path)
    source = array_source(cloud, str(path))
    summary = summarise(source.chunks())
    with _output(path) as out:
        format_of(path).write(out, path, summary, source.chunks())


def check_writable(source: Path, target: Path, codes: Sequence[int]) -> None:
    """Raises those refusals of `write_labelled` that need no prediction. Writes nothing."""
    source, target = Path(source), Path(target)
    check_header(source)
    _check_target(target)
    real = target.resolve()  # also through `..` after a folder that is yet to be made
    if real.exists() and real.samefile(source):
        raise InputError(f"{target}: the output would overwrite the input {source}; choose another name")
    format_of(target).check_codes(target, codes)
    if format_of(source) is format_of(target) is las:
        with open_input(source) as stream:
            las_copy.point_format_for(stream, codes)
            if las.is_laz(target):
                las_copy.check_compressible(stream)


def write_labelled(source: Path, target: Path, fields_of: FieldsOf, codes: Sequence[int]) -> None:
    """Copies every point of `source`, in order, to `target` with a prediction.

    `fields_of(rows)` gives those rows' `label`, each one of `codes`, and any float32 fields to add. It is
    called for the first row alone, to learn the names, and then once for each chunk.
    """
    source, target = Path(source), Path(target)
    check_writable(source, target, codes)
    extras = [name for name in fields_of(slice(0, 1)) if name != LABEL]

    def predicted(rows: slice) -> Mapping[str, np.ndarray]:
        given = fields_of(rows)
        fields = {name: np.asarray(given[name], np.float32) for name in extras}
        fields[LABEL] = np.asarray(given[LABEL])
        if any(values.shape != (rows.stop - rows.start,) for values in fields.values()):
            raise ValueError(f"the prediction for rows {rows.start} to {rows.stop} is not one value a point")
        if not np.isin(fields[LABEL], codes).all():  # the class field was sized for the codes
            raise ValueError(f"the prediction has labels that are not among the codes {list(codes)}")
        return fields

    with open_input(source) as stream, _output(target) as out:
        if format_of(source) is not format_of(target):
            _convert(file_source(source), out, target, predicted, extras, codes)
        elif format_of(source) is las:
            las_copy.copy(stream, out, las.is_laz(target), predicted, extras, codes)
        else:
            ply.copy(stream, out, predicted, extras, codes)


def _convert(
    source: Source, out: BinaryIO, target: Path, fields_of: FieldsOf, extras: list[str], codes: Sequence[int]
) -> None:
    summary = summarise(source.chunks())
    foreign = [name for name, column in summary.columns.items() if column.dtype != np.float32]
    places = {LABEL: LABEL} | {name: prediction_name(name, foreign) for name in extras}
    columns = summary.columns | {LABEL: Column(np.dtype(np.int32), (min(codes), max(codes)))}
    columns |= {places[name]: Column(np.dtype(np.float32)) for name in extras}

    def labelled() -> Iterator[PointCloud]:
        for rows, chunk in zip(spans(summary.count), source.chunks(), strict=True):
            fields = {places[name]: values for name, values in fields_of(rows).items()}
            yield PointCloud(chunk.xyz, {**chunk.fields, **fields})

    format_of(target).write(out, target, replace(summary, columns=columns), labelled())


def _check_target(target: Path) -> None:
    format_of(target)
    # os.path answers False where pathlib would raise, under a folder that cannot be entered.
    folder = next(parent for parent in target.absolute().parents if os.path.lexists(parent))
    if not (os.access(folder, os.W_OK | os.X_OK) and folder.is_dir()):
        raise InputError(f"{target}: {folder} is not a folder that can be written to")
    if target.is_dir():
        raise InputError(f"{target}: this is a folder, not a file")


@contextmanager
def _output(target: Path) -> Iterator[BinaryIO]:
    with atomic_path(target) as path, path.open("wb") as out:
        yield out
