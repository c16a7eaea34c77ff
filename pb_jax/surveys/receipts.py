"""What each labelled file was made from, so that a rerun skips it only if it would come out the same.

Receipts and outlines lie in the cache folder, not among the results. Losing them costs time and nothing else.
"""

import hashlib
import importlib.metadata
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path

import jax
import numpy as np
from filelock import FileLock

from pb_jax.config import Settings
from pb_jax.io import Source, write_json
from pb_jax.models.build import Variables
from pb_jax.scenes.outline import Outline, outline
from pb_jax.scenes.prepare import Preparation, read_records
from pb_jax.system.resources import cache_dir


def key_of(*parts: object) -> str:
    """A digest of JSON values and of this release."""
    return hashlib.sha256(json.dumps([importlib.metadata.version("pb-jax"), *parts], default=repr).encode()).hexdigest()


def model_key(variables: Variables, settings: Settings) -> str:
    """From the weights themselves: a run folder may be moved, resumed or trained anew."""
    weights = hashlib.sha256()
    for leaf in jax.tree.leaves(variables):
        weights.update(np.asarray(leaf).tobytes())
    return key_of(weights.hexdigest(), settings.model_dump(mode="json"))


def _record_path(kind: str, digest: str) -> Path:
    return cache_dir() / kind / digest[:2] / f"{digest}.json"  # every write lists its folder, so folders stay small


def cached_outline(source: Source, preparation: Preparation, key: str) -> Outline:
    """`key` stands for the source's content and for `preparation`."""
    path = _record_path("outlines", key)
    with suppress(OSError, ValueError, TypeError, KeyError):
        stored = json.loads(path.read_bytes())
        return Outline(stored.pop("points"), **{name: np.array(value) for name, value in stored.items()})
    found = outline(read_records(source, preparation.fields), preparation.grid)
    write_json(path, {name: np.asarray(value).tolist() for name, value in asdict(found).items()})
    return found


class Receipt:
    """For the labelled file `target`."""

    def __init__(self, target: Path) -> None:
        self._target = target
        name = hashlib.sha256(os.fsencode(target.parent.resolve() / target.name)).hexdigest()[:32]
        self._path = _record_path("receipts", name)

    def key(self) -> str | None:
        """What the target was made from; `None` if it is missing, was changed since, or is no output of ours."""
        with suppress(OSError, ValueError, TypeError, KeyError):
            stored = json.loads(self._path.read_bytes())
            return stored["key"] if stored["digest"] == _digest(self._target) else None
        return None

    @contextmanager
    def writing(self, key: str) -> Iterator[None]:
        """Records what the block writes to the target. The lock keeps another job's output from getting this key."""
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(self._path.with_suffix(".lock")):
            yield
            write_json(self._path, {"key": key, "digest": _digest(self._target)})


def _digest(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
