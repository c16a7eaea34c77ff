"""Digests of what a labelled file is made from, and the outlines that are cached under them."""

import hashlib
import importlib.metadata
import json
from contextlib import suppress
from dataclasses import asdict
from zipfile import BadZipFile

import jax
import numpy as np

from pb_jax.io import Source, atomic_path
from pb_jax.runs import Run
from pb_jax.scenes.outline import Outline, outline
from pb_jax.scenes.prepare import Preparation, read_records
from pb_jax.surveys.fingerprints import Fingerprint
from pb_jax.system.resources import cache_dir


def key_of(*parts: object) -> str:
    """Return a digest of this release and of `parts`, which are JSON values or dataclasses of those."""
    return hashlib.sha256(json.dumps([importlib.metadata.version("pb-jax"), *parts], default=repr).encode()).hexdigest()


def model_key(run: Run) -> str:
    """Return a digest of a run's weights and settings, since its folder may be moved, resumed or trained anew."""
    weights = hashlib.sha256()
    for leaf in jax.tree.leaves(run.variables):
        weights.update(np.asarray(leaf).tobytes())
    return key_of(weights.hexdigest(), run.settings.model_dump(mode="json"), run.temperature)


def cached_outline(source: Source, preparation: Preparation, key: str) -> tuple[Outline, Fingerprint]:
    """Return the outline and fingerprint of `source`, from the cache under `key`, which stands for both arguments."""
    path = cache_dir() / "outlines" / key[:2] / f"{key}.npz"  # every write lists its folder, so folders stay small
    with suppress(OSError, ValueError, EOFError, KeyError, BadZipFile), path.open("rb") as stream:
        stored = np.load(stream)
        found = Outline(int(stored["points"]), stored["box"], stored["bounds"], stored["fields"])
        return found, Fingerprint(stored["fingerprint"])
    fingerprint = Fingerprint()
    found = outline(fingerprint.taken_from(read_records(source, preparation.fields)), preparation.grid)
    with atomic_path(path) as partial:
        np.savez(partial, fingerprint=fingerprint.points, **asdict(found))
    return found, fingerprint
