"""Writes new clouds and labelled copies, in the format that the target's suffix names."""

import io
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from pb_jax.errors import InputError
from pb_jax.io.atomic import atomic_path
from pb_jax.io.cloud import COLOUR, LABEL, PointCloud, Source
from pb_jax.io.fields import AXES, canonical
from pb_jax.io.formats import WRITTEN, column_keywords, format_of, module_of, ply
from pb_jax.io.formats.summary import Column, Summary, summarise
from pb_jax.io.options import DEFAULT_OPTIONS, ReadOptions
from pb_jax.io.prediction import FieldsOf, PredictedFields
from pb_jax.io.reading import crs_of, file_source, stored_array, stored_source
from pb_jax.io.sidecars import copy_sidecars, sidecars_to_copy
from pb_jax.io.streams import open_input


def write_cloud(path: Path | str, cloud: PointCloud) -> None:
    """Write a cloud to a new LAS, LAZ or PLY file, without a coordinate system.

    Args:
        path: The file, whose suffix picks the format.
        cloud: The points and their fields. In LAS, colours and a fractional intensity are scaled to 16 bits.

    Example:
        >>> write_cloud("tile.ply", read_cloud("tile.laz"))
    """
    path = Path(path)
    _check_target(path)
    source = stored_array(cloud, str(path))
    summary = summarise(source.chunks())
    with _output(path) as out:
        _write_new(out, path, summary, source.chunks())


def labelled_name(path: Path) -> Path:
    """Return the name, without a folder, of a labelled copy of `path`. It has no COPC index, so no `.copc`."""
    name = Path(re.sub(r"(?i)(?<=.)\.copc(?=\.laz$)", "", Path(path).name))
    return name.with_suffix(".laz") if format_of(name) == "e57" else name


def check_writable(
    source: Path,
    target: Path,
    codes: Sequence[int],
    *,
    field: str | None = None,
    options: ReadOptions = DEFAULT_OPTIONS,
) -> None:
    """Raise the errors of `write_labelled` that need no prediction, without writing anything."""
    source, target = Path(source), Path(target)
    points = file_source(source, options, strict=False)
    _check_target(target, format_of(source))
    real = target.resolve()  # also through `..` after a folder that is yet to be made
    if real.exists() and real.samefile(source):
        raise InputError(f"{target}: the output would overwrite the input {source}; choose another name")
    if field is not None:
        _check_field(points, field)
    # Every format can hold what PLY can, and so can a new field in LAS.
    strictest = module_of(target) if format_of(target) == "las" and field is None else ply
    strictest.check_codes(target, codes)
    if format_of(source) == format_of(target) == "las":
        with open_input(source) as stream:
            module_of(source).check_copy(stream, target, codes if field is None else ())


def _check_field(source: Source, field: str) -> None:
    if not re.fullmatch(r"[A-Za-z]\w{0,31}", field, re.ASCII):
        raise InputError(f"--field {field!r}: a name is a letter and up to 31 more letters, digits or underscores")
    if canonical(field) in {LABEL, *AXES, *COLOUR, *next(source.chunks()).fields}:
        raise InputError(f"{source.name}: --field must name a new field, and {field!r} is taken; try 'predicted_class'")


def write_labelled(
    source: Path,
    target: Path,
    fields_of: FieldsOf,
    codes: Sequence[int],
    *,
    field: str | None = None,
    options: ReadOptions = DEFAULT_OPTIONS,
) -> None:
    """Copy every point of `source`, in order, to `target` with a prediction, and its sidecar files beside it.

    `fields_of(rows)` gives those rows' `label`, each one of `codes`, and any float32 fields to add. It is
    called for the first row alone, to learn the names, and then once for each chunk. With `field`, the class
    goes into a new field of that name.
    """
    source, target = Path(source), Path(target)
    check_writable(source, target, codes, field=field, options=options)
    extras = [name for name in fields_of(slice(0, 1)) if name != LABEL]
    prediction = PredictedFields(fields_of, extras, codes, field or LABEL)
    sidecars = sidecars_to_copy(source, target)
    with open_input(source) as stream, _output(target) as out:
        if format_of(source) == format_of(target):
            module_of(source).copy(stream, out, prediction, **column_keywords(source, options.column_names))
        else:
            earlier = module_of(source).replaceable_fields(stream) if format_of(source) in WRITTEN else set()
            _convert(stored_source(source, options), earlier, out, target, prediction)
        copy_sidecars(sidecars)


def _convert(source: Source, replaceable: set[str], out: BinaryIO, target: Path, prediction: PredictedFields) -> None:
    summary = summarise(source.chunks(), crs_of(source.files[0], source.options))
    places = prediction.places(summary.columns.keys() - replaceable)
    codes = prediction.codes
    columns = summary.columns | {prediction.field: Column(np.dtype(np.int32), min(codes), max(codes), whole=True)}
    columns |= dict.fromkeys(places.values(), Column(np.dtype(np.float32)))

    def labelled() -> Iterator[PointCloud]:
        done = 0
        for chunk in source.chunks():
            rows = slice(done, done := done + len(chunk))
            yield PointCloud(chunk.xyz, {**chunk.fields, **prediction.values(rows, chunk.fields, places)})

    _write_new(out, target, replace(summary, columns=columns), labelled())


def _write_new(out: BinaryIO, target: Path, summary: Summary, chunks: Iterator[PointCloud]) -> None:
    if label := summary.columns.get(LABEL):
        module_of(target).check_codes(target, [label.low, label.high])
    module_of(target).write(out, target, summary, chunks)


def _check_target(target: Path, source_format: str = "") -> None:
    if format_of(target) not in WRITTEN and (format_of(target) != source_format or source_format == "e57"):
        raise InputError(
            f"{target}: unsupported output type; write .las, .laz or .ply, or label a file in its own format (not E57)"
        )
    if target.name.lower().endswith(".copc.laz"):
        plain = shlex.quote(str(target.with_name(labelled_name(target).name)))
        raise InputError(
            f"{target}: COPC is not written; write {plain}, and then run: pdal translate {plain} "
            f"{shlex.quote(str(target))} --writers.copc.forward=all --writers.copc.extra_dims=all"
        )
    # os.path answers False where pathlib would raise, under a folder that cannot be entered.
    folder = next(parent for parent in target.absolute().parents if os.path.lexists(parent))
    if not (os.access(folder, os.W_OK | os.X_OK) and folder.is_dir()):
        raise InputError(f"{target}: {folder} is not a folder that can be written to")
    if target.is_dir():
        raise InputError(f"{target}: this is a folder, not a file")


class _File(io.FileIO):
    """A file that remembers why a write failed, which lazrs does not pass on."""

    failure: OSError | None = None

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            self.failure = error
            raise


@contextmanager
def _output(target: Path) -> Iterator[BinaryIO]:
    with atomic_path(target) as path, _File(path, "w") as file, io.BufferedWriter(file) as out:
        try:
            yield out
        except Exception:
            if file.failure:
                raise file.failure from None
            raise
