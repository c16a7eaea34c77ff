"""One pass over a cloud that measures what the default settings are derived from."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from pb_jax.config.classes import count_codes
from pb_jax.geometry.knn import KDTree
from pb_jax.io import COLOUR, LABEL, PointCloud, Source

_PROBES, _PROBE_NEIGHBORS = 512, 16
ECHOES = ("return_number", "number_of_returns")
# Files have these fields whether or not they were measured. They were if some value lies above the one given here.
BLANK = dict.fromkeys((*COLOUR, "intensity"), 0) | dict.fromkeys(ECHOES, 1)


@dataclass(frozen=True)
class Measurement:
    """The size, density and content of one cloud."""

    name: str
    points: int
    fields: tuple[str, ...]
    measured: frozenset[str]  # the fields in `BLANK` that are not blank
    code_counts: Counter[int]
    bounds: np.ndarray  # [2, 3]
    spacing: float  # metres between neighbours, were the points spread evenly over their surface


def _without_missed_rays(chunk: PointCloud) -> PointCloud:
    """Leave out a heap of points at 0, 0, 0, which is how some scanners store the rays that hit nothing."""
    hit = chunk.xyz[:, 0] != 0
    hit[~hit] = chunk.xyz[~hit].any(axis=1)
    if not _PROBE_NEIGHBORS < len(chunk) - hit.sum() < len(chunk):
        return chunk
    return PointCloud(chunk.xyz[hit], {name: values[hit] for name, values in chunk.fields.items()})


def measure(source: Source) -> Measurement:
    """Read `source` once, and describe it."""
    total, codes, measured = 0, Counter[int](), set[str]()
    bounds = np.array([[np.inf] * 3, [-np.inf] * 3])
    for whole in source.chunks():
        chunk = _without_missed_rays(whole)
        if not total:
            fields = tuple(chunk.fields)
            probes = np.unique(chunk.xyz[:: max(1, len(chunk) // _PROBES)], axis=0)
            nearest = np.full((len(probes), _PROBE_NEIGHBORS + 1), np.inf)
        total += len(whole)
        bounds = np.array([np.minimum(bounds[0], chunk.xyz.min(0)), np.maximum(bounds[1], chunk.xyz.max(0))])
        if LABEL in fields:
            codes += count_codes(chunk.fields[LABEL])
        measured |= {name for name in BLANK.keys() & {*fields} - measured if (chunk.fields[name] > BLANK[name]).any()}
        # A probe's neighbours may lie in any chunk, so the nearest so far are carried along.
        table = KDTree(chunk.xyz).query(probes, min(nearest.shape[1], len(chunk)))
        distances = np.linalg.norm(chunk.xyz[table] - probes[:, None], axis=2)
        nearest = np.sort(np.hstack([nearest, distances]), axis=1)[:, : nearest.shape[1]]
    k = min(_PROBE_NEIGHBORS, total - 1)
    spacing = float(np.median(nearest[:, k]) * np.sqrt(np.pi / k)) if k else 0.0
    return Measurement(source.name, total, fields, frozenset(measured), codes, bounds, spacing)
