"""Digests of what a labelled file is made from, and the outlines that are cached under them."""

import hashlib
import importlib.metadata
import json
from contextlib import suppress
from dataclasses import asdict

import jax
import numpy as np

from pb_jax.io import Source, write_json
from pb_jax.runs import Run
from pb_jax.scenes.outline import Outline, outline
from pb_jax.scenes.prepare import Preparation, read_records
from pb_jax.system.resources import cache_dir


def key_of(*parts: object) -> str:
    """Return a digest of this release and of `parts`, which are JSON values or dataclasses of those."""
    return hashlib.sha256(json.dumps([importlib.metadata.version("pb-jax"), *parts], default=repr).encode()).hexdigest()


def model_key(run: Run) -> str:
    """Return a digest of a run's weights and settings, since its folder may be moved, resumed or trained anew."""
    weights = hashlib.sha256()
    for leaf in jax.tree.leaves(run.variables):
        weights.update(np.asarray(leaf).tobytes())
    return key_of(weights.hexdigest(), run.settings.model_dump(mode="json"))


def cached_outline(source: Source, preparation: Preparation, key: str) -> Outline:
    """Return the outline of `source`, from the cache if it has one under `key`, which stands for both arguments."""
    path = cache_dir() / "outlines" / key[:2] / f"{key}.json"  # every write lists its folder, so folders stay small
    with suppress(OSError, ValueError, TypeError, KeyError):
        stored = json.loads(path.read_bytes())
        return Outline(stored.pop("points"), **{name: np.array(value) for name, value in stored.items()})
    found = outline(read_records(source, preparation.fields), preparation.grid)
    write_json(path, {name: np.asarray(value).tolist() for name, value in asdict(found).items()})
    return found
