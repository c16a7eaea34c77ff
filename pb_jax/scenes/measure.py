"""One pass over a cloud that measures what the default settings are derived from."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pb_jax.data.features import FEATURES
from pb_jax.errors import InputError
from pb_jax.geometry.knn import KDTree
from pb_jax.io import LABEL, Source
from pb_jax.scenes.classes import MAX_CLASSES, count_codes

_PROBES, _PROBE_NEIGHBORS = 512, 16
_GEOMETRIC = ("one", "height", "relief", "shape")
_SENSED = ("rgb", "intensity", "returns")
_FINEST_USEFUL_GRID = 0.04  # metres, for anything the size of a room; finer cells only shrink the context


@dataclass(frozen=True)
class Survey:
    name: str
    points: int
    fields: tuple[str, ...]
    features: tuple[str, ...]  # those that the fields really carry
    code_counts: Counter[int]
    bounds: np.ndarray  # [2, 3]
    spacing: float  # metres between neighbours, were the points spread evenly over their surface


def survey(source: Source) -> Survey:
    total, codes, measured = 0, Counter[int](), set[str]()
    bounds = np.array([[np.inf] * 3, [-np.inf] * 3])
    for chunk in source.chunks():
        if not total:
            fields = tuple(chunk.fields)
            probes = chunk.xyz[:: max(1, len(chunk) // _PROBES)].copy()
            nearest = np.full((len(probes), _PROBE_NEIGHBORS + 1), np.inf)
        total += len(chunk)
        bounds = np.array([np.minimum(bounds[0], chunk.xyz.min(0)), np.maximum(bounds[1], chunk.xyz.max(0))])
        if LABEL in fields:
            codes += count_codes(chunk.fields[LABEL])
        for name in set(_SENSED) - measured:
            needed = FEATURES[name].fields
            # Single returns throughout tell as little as zeros.
            if set(needed) <= set(fields) and any((chunk.fields[f] > (name == "returns")).any() for f in needed):
                measured.add(name)
        # A probe's neighbours may lie in any chunk, so the nearest so far are carried along.
        table = KDTree(chunk.xyz).query(probes, min(nearest.shape[1], len(chunk)))
        distances = np.linalg.norm(chunk.xyz[table] - probes[:, None], axis=2)
        nearest = np.sort(np.hstack([nearest, distances]), axis=1)[:, : nearest.shape[1]]
    k = min(_PROBE_NEIGHBORS, total - 1)
    spacing = float(np.median(nearest[:, k]) * np.sqrt(np.pi / k)) if k else 0.0
    return Survey(source.name, total, fields, tuple(f for f in _SENSED if f in measured), codes, bounds, spacing)


def proposed_classes(surveys: Sequence[Survey]) -> tuple[str, ...]:
    """Each code present is a class."""
    for one in surveys:
        if LABEL not in one.fields:
            raise InputError(f"{one.name}: has no labels (no class field)")
    codes = sorted({code for one in surveys for code in one.code_counts if code >= 0})
    where = surveys[0].name + (f" and {len(surveys) - 1} more" if len(surveys) > 1 else "")
    if len(codes) < 2:
        raise InputError(f"{where}: has no labels to learn from (the only class codes are {codes})")
    if len(codes) > MAX_CLASSES:
        raise InputError(f"{where}: has {len(codes)} class codes, above the limit of {MAX_CLASSES}; use --class")
    return tuple(f"{code}={code}" for code in codes)


def proposed_settings(surveys: Sequence[Survey]) -> dict[str, Any]:
    """The grid, and the features that every cloud carries."""
    spacing = float(np.median([one.spacing for one in surveys]))
    size = float(np.median([np.ptp(one.bounds, axis=0).max() for one in surveys]))
    grid = max(1.25 * spacing, min(_FINEST_USEFUL_GRID, size / 100), 1e-3)
    shared = [name for name in _SENSED if all(name in one.features for one in surveys)]
    return {"data.grid": float(f"{grid:.2g}"), "data.features": (*_GEOMETRIC, *shared)}
