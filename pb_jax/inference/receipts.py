"""What each labelled file was made from, so that a rerun skips it only if it would come out the same.

Receipts and outlines lie in the cache folder, not among the results. Losing them costs time and nothing else.
"""

import hashlib
import importlib.metadata
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path

import jax
import numpy as np
from filelock import FileLock

from pb_jax.config import Settings
from pb_jax.data.outline import Outline, outline
from pb_jax.data.prepare import Preparation, read_records
from pb_jax.data.store import write_json
from pb_jax.io import Source
from pb_jax.models.build import Variables
from pb_jax.runtime import cache_dir


def key_of(*parts: object) -> str:
    """A digest of JSON values and of this release."""
    return hashlib.sha256(json.dumps([importlib.metadata.version("pb-jax"), *parts]).encode()).hexdigest()


def model_key(variables: Variables, settings: Settings) -> str:
    """From the weights themselves: a run folder may be moved, resumed or trained anew."""
    weights = hashlib.sha256()
    for leaf in jax.tree.leaves(variables):
        weights.update(np.asarray(leaf).tobytes())
    return key_of(weights.hexdigest(), settings.model_dump(mode="json"))


def cached_outline(source: Source, preparation: Preparation, key: str) -> Outline:
    """`key` stands for the source's content and for `preparation`."""
    path = cache_dir() / "outlines" / f"{key}.json"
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
        self._path = cache_dir() / "receipts" / f"{name}.json"
        self._scratch = target.with_name(f".partial-{name}")

    def key(self) -> str | None:
        """What the target was made from; `None` if it is missing, was changed since, or is no output of ours."""
        with suppress(OSError, ValueError, TypeError, KeyError):
            stored = json.loads(self._path.read_bytes())
            return stored["key"] if stored["digest"] == _digest(self._target) else None
        return None

    @contextmanager
    def writing(self, key: str) -> Iterator[Path]:
        """Yields the path to write, which becomes the target. What a killed writer left there is cleared."""
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(self._path.with_suffix(".lock")):
            shutil.rmtree(self._scratch, ignore_errors=True)
            self._scratch.mkdir(parents=True)
            try:
                yield (path := self._scratch / self._target.name)
                write_json(self._path, {"key": key, "digest": _digest(path)})
                path.replace(self._target)
            finally:
                shutil.rmtree(self._scratch, ignore_errors=True)


def _digest(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
