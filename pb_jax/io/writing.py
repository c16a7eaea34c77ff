"""Writes new clouds and labelled copies, in the format that the target's suffix names."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import numpy as np

from pb_jax.errors import InputError
from pb_jax.io import las, las_copy, ply
from pb_jax.io.atomic import atomic_path
from pb_jax.io.cloud import LABEL, PointCloud, Source
from pb_jax.io.fields import AXES, canonical
from pb_jax.io.prediction import FieldsOf, Prediction
from pb_jax.io.reading import array_source, file_source, format_of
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


def labelled_name(path: Path) -> Path:
    """The name, without a folder, of a labelled copy of `path`. A copy has no COPC index, so it drops `.copc`."""
    return Path(re.sub(r"(?i)(?<=.)\.copc(?=\.laz$)", "", Path(path).name))


def check_writable(
    source: Path,
    target: Path,
    codes: Sequence[int],
    *,
    field: str | None = None,
    keep_codes: Sequence[int] = (),
    columns: Sequence[str] | None = None,
) -> None:
    """Raises those refusals of `write_labelled` that need no prediction. Writes nothing."""
    source, target = Path(source), Path(target)
    points = file_source(source, columns)
    _check_target(target)
    real = target.resolve()  # also through `..` after a folder that is yet to be made
    if real.exists() and real.samefile(source):
        raise InputError(f"{target}: the output would overwrite the input {source}; choose another name")
    if field is None:
        format_of(target).check_codes(target, [*codes, *keep_codes])
    else:
        _check_field(points, field)
    if format_of(source) is format_of(target) is las:
        with open_input(source) as stream:
            las_copy.point_format_for(stream, codes if field is None else ())
            if las.is_laz(target):
                las_copy.check_compressible(stream)


def _check_field(source: Source, field: str) -> None:
    if not re.fullmatch(r"[A-Za-z]\w{0,31}", field, re.ASCII):
        raise InputError(f"--field {field!r}: a name is a letter and up to 31 more letters, digits or underscores")
    if canonical(field) in {LABEL, *AXES, *next(source.chunks()).fields}:
        raise InputError(f"{source.name}: --field must name a new field, and {field!r} is taken; try 'predicted_class'")


def write_labelled(
    source: Path,
    target: Path,
    fields_of: FieldsOf,
    codes: Sequence[int],
    *,
    field: str | None = None,
    keep_codes: Sequence[int] = (),
    columns: Sequence[str] | None = None,
) -> None:
    """Copies every point of `source`, in order, to `target` with a prediction.

    `fields_of(rows)` gives those rows' `label`, each one of `codes`, and any float32 fields to add. It is
    called for the first row alone, to learn the names, and then once for each chunk. With `field`, the class
    goes into a new field of that name. A point whose present code is in `keep_codes` keeps it.
    """
    source, target = Path(source), Path(target)
    check_writable(source, target, codes, field=field, keep_codes=keep_codes, columns=columns)
    extras = [name for name in fields_of(slice(0, 1)) if name != LABEL]
    prediction = Prediction(fields_of, extras, codes, field or LABEL, keep_codes)
    with open_input(source) as stream, _output(target) as out:
        if format_of(source) is not format_of(target):
            _convert(file_source(source, columns), out, target, prediction)
        elif format_of(source) is las:
            las_copy.copy(stream, out, las.is_laz(target), prediction)
        else:
            ply.copy(stream, out, prediction)


def _convert(source: Source, out: BinaryIO, target: Path, prediction: Prediction) -> None:
    summary = summarise(source.chunks())
    places = prediction.places([name for name, column in summary.columns.items() if column.dtype != np.float32])
    codes = prediction.written_codes
    columns = summary.columns | {prediction.field: Column(np.dtype(np.int32), (min(codes), max(codes)))}
    columns |= dict.fromkeys(places.values(), Column(np.dtype(np.float32)))

    def labelled() -> Iterator[PointCloud]:
        done = 0
        for chunk in source.chunks():
            rows = slice(done, done := done + len(chunk))
            yield PointCloud(chunk.xyz, {**chunk.fields, **prediction.values(rows, chunk.fields, places)})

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
