"""What LAS's class codes and flags mean for training and labelling: which points take part, and which keep a code."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial, update_wrapper

import numpy as np

from pb_jax.config.classes import ClassTable
from pb_jax.errors import InputError
from pb_jax.io import LABEL, PointCloud, Source
from pb_jax.io.fields import LazyFields
from pb_jax.system.parallel import ordered_map
from pb_jax.system.status import say, tracked
from pb_jax.system.wording import listed

_NOISE = (7, 18)  # low and high
_UNCLASSIFIED = (0, 1, 12)  # never classified, unassigned, and in the overlap of two strips
_LAS_FIELDS = (LABEL, "withheld", "synthetic", "key_point")  # every point format has these


class OnlyNoise(InputError):
    """Every point of a cloud is withheld or noise."""


def has_las_codes(source: Source, chunk: PointCloud) -> bool:
    """Return whether the labels of a chunk of `source` are LAS's class codes, and not a field that the user chose."""
    return _is_las(source, chunk) and source.options.label_field is None


def noise_codes(classes: ClassTable | None) -> list[int]:
    """Return the noise codes that are in none of `classes`, and so take no part."""
    return [code for code in _NOISE if classes is None or classes.indices(np.array([code]))[0] < 0]


def takes_part(source: Source, chunk: PointCloud, classes: ClassTable | None) -> np.ndarray:
    """Return a mask [n] of the points in a chunk of `source` that are neither withheld nor noise."""
    if not _is_las(source, chunk):
        return np.ones(len(chunk), bool)
    noise = noise_codes(classes) if has_las_codes(source, chunk) else []
    return (chunk.fields["withheld"] == 0) & ~np.isin(chunk.fields[LABEL], noise)


def has_other_class(source: Source, chunk: PointCloud, classes: ClassTable) -> np.ndarray:
    """Return a mask [n] of the points that someone gave a class, such as bridge, that is none of `classes`."""
    codes = chunk.fields[LABEL]
    classified = ~np.isin(codes, _UNCLASSIFIED) if has_las_codes(source, chunk) else codes > 0
    return classified & (classes.indices(codes) < 0)


def without_noise(source: Source, classes: ClassTable | None, *, announce: bool = False) -> Source:
    """Return `source` without its withheld and noise points. Reading raises `OnlyNoise` if no others are left.

    With `announce`, the first complete read says how many were left out.
    """

    def chunks() -> Iterator[PointCloud]:
        nonlocal announce
        total = left_out = 0
        for chunk in source.chunks():
            mask = takes_part(source, chunk, classes)
            total, left_out = total + len(mask), left_out + int((~mask).sum())
            if mask.any():
                yield chunk if mask.all() else _subset(chunk, mask)
        if left_out == total:
            raise OnlyNoise(f"{source.name}: every point is withheld or noise")
        if announce and left_out:
            announce = False
            say(f"{source.name}: left out {left_out:,} withheld or noise points (7 and 18, unless a --class has them)")

    # A scene's identity is that of all the points, which it finds through `__wrapped__`.
    return replace(source, chunks=update_wrapper(chunks, source.chunks, assigned=(), updated=()))


def without_unclassified(sources: Sequence[Source], classes: ClassTable | None, others: bool = False) -> list[Source]:
    """Return `sources` without the LAS clouds that nobody has classified, and name those in a status line.

    `others` says that there are labelled data besides `sources`.
    """
    verdicts = ordered_map(partial(_is_unclassified, classes=classes), sources)
    unclassified = list(tracked("Checking", verdicts, len(sources)))
    labelled = [source for source, blank in zip(sources, unclassified, strict=True) if not blank]
    names = [source.name for source, blank in zip(sources, unclassified, strict=True) if blank]
    if not names:
        return labelled
    if labelled or others:
        say(f"Left out {len(names):,} wholly unclassified cloud(s), with only the codes 0 and 1: {listed(names)}")
        return labelled
    if classes is None or all(set(codes) & set(_UNCLASSIFIED) for codes in classes.codes):
        return list(sources)  # two classes may well be numbered 0 and 1
    raise InputError(f"{listed(names)}: no labels, since every point is unclassified (the codes 0 and 1) or noise")


def _is_las(source: Source, chunk: PointCloud) -> bool:
    """A cloud in memory shows by its fields that it was read from LAS."""
    return source.format in ("las", "") and all(name in chunk.fields for name in _LAS_FIELDS)


def _is_unclassified(source: Source, classes: ClassTable | None) -> bool:
    if source.format not in ("las", ""):
        return False
    if source.format == "las":
        from pb_jax.io.formats.las.preview import first_codes  # here, since it imports laspy

        if not np.isin(first_codes(source.files[0]), [*_UNCLASSIFIED, *_NOISE]).all():
            return False
    codes = set[int]()
    for chunk in source.chunks():
        if not has_las_codes(source, chunk):
            return False
        codes.update(np.unique(chunk.fields[LABEL][takes_part(source, chunk, classes)]).tolist())
        if not codes <= set(_UNCLASSIFIED):
            return False
    # Where these codes are classes of their own, a cloud that tells them apart is labelled.
    return classes is None or len(set(classes.indices(np.array(list(codes), int)).tolist()) - {-1}) < 2


def _subset(chunk: PointCloud, mask: np.ndarray) -> PointCloud:
    def values(name: str) -> np.ndarray:
        return chunk.fields[name][mask]

    return PointCloud(chunk.xyz[mask], LazyFields({name: partial(values, name) for name in chunk.fields}))
