"""Scenes kept under a key of input and settings: in the cache, or in a prepared folder that stands alone."""

import hashlib
import os
import threading
import weakref
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path

import numpy as np
from filelock import FileLock

from pb_jax.config import Settings
from pb_jax.config.stored import stored_settings
from pb_jax.errors import InputError
from pb_jax.io import Source, write_json
from pb_jax.scenes import scene
from pb_jax.scenes.prepare import Preparation, write_scene
from pb_jax.scenes.scene import Scene, read_versioned
from pb_jax.system.parallel import ProcessGroup, ordered_map
from pb_jax.system.resources import cache_dir, cores
from pb_jax.system.scratch import Claim
from pb_jax.system.status import tracked

FORMAT = 1
MANIFEST = "prepared.json"
UNLABELLED_GROUP = "test"
# The settings that a prepared folder fixes. Features may be any that its fields allow.
_FIXED = [f"data.{name}" for name in Preparation.__dataclass_fields__ if name != "fields"]
_CACHE_GB = 20.0  # of cached scenes that nothing uses


def scene_identity(source: Source, preparation: Preparation) -> str:
    """Return the digest by which runs and stored batches recognise their training data.

    It follows the input's content, not its dates. Stored runs hold it, so no release may change what is hashed.
    """
    p, table = preparation, preparation.classes
    classes = None if table is None else f"ClassTable(names={table.names!r}, codes={table.codes!r})"
    digest = hashlib.sha256(
        f"(1, Preparation(grid={p.grid!r}, layers={p.layers}, subsample={p.subsample}, fields={p.fields!r}, "
        f"normal_neighbors={p.normal_neighbors}, classes={classes}, boundary_neighbors={p.boundary_neighbors}, "
        f"boundary_on={p.boundary_on!r}, zero_boundary_direction={p.zero_boundary_direction}))".encode()
    )
    for path in source.files:
        # A data set's labels may lie in its file names. Any other file is the same cloud when renamed.
        name = path.name if source.group else path.suffix.lower()
        with path.open("rb") as stream:
            digest.update(ascii(name).encode() + hashlib.file_digest(stream, "sha256").digest())
    for chunk in () if source.files else source.chunks():
        for name, values in {"xyz": chunk.xyz, **chunk.fields}.items():
            digest.update(repr((name, values.dtype, values.shape)).encode())
            digest.update(np.ascontiguousarray(values).data)
    return digest.hexdigest()[:32]


def scene_key(source: Source, preparation: Preparation, identity: str = "") -> str:
    """Return the name of a scene's folder: a digest of all that decides its content, the release included.

    Pass the scene's `identity` if it is known, which saves reading the input again.
    """
    parts = identity or scene_identity(source, preparation), version("pb-jax"), scene.FORMAT, preparation
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]


# Scenes open their files late, so each cached one keeps its claim alive.
_CLAIMS = weakref.WeakKeyDictionary[Scene, Claim]()


def _cache_limit() -> float:
    """Bytes."""
    text = os.environ.get("PB_JAX_CACHE_GB") or str(_CACHE_GB)
    with suppress(ValueError):
        if float(text) >= 0:
            return float(text) * 1e9
    raise InputError(f"PB_JAX_CACHE_GB must be a number of gigabytes, 0 or more, not {text!r}")


def _stamps(source: Source) -> list[tuple[int, int, int]]:
    return [(stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in map(Path.stat, source.files)]


def _provide(source: Source, preparation: Preparation, claim: Claim) -> tuple[Scene, bool]:
    """The source's scene, and whether it had to be written."""
    stamps, identity = _stamps(source), scene_identity(source, preparation)
    key = scene_key(source, preparation, identity)
    folder, lock = claim.root / key, claim.root / f"{key}.lock"
    claim.use(key)
    if folder.exists():
        with suppress(PermissionError):
            os.utime(folder)  # pruning goes by this date
        return Scene(folder, source.name, source.group, identity), False
    with FileLock(lock):
        if written := not folder.exists():
            write_scene(source, preparation, claim.folder / key, cores())
            if _stamps(source) != stamps:  # the scene would hold other content than its key says
                raise InputError(f"{source.name}: changed while it was being read; try again once it is complete")
            (claim.folder / key).rename(folder)
    with suppress(OSError):  # safe now: whoever still waits for it will find the scene
        lock.unlink()
    return Scene(folder, source.name, source.group, identity), written


def prepare_scenes(sources: Sequence[Source], preparation: Preparation, root: Path) -> list[Scene]:
    """Opens each source's scene under `root`, preparing on all cores those that are not there yet.

    In the cache, new scenes push out old ones, but never one that a living `Scene` of any process stands for.
    """
    if not sources:
        return []
    limit = _cache_limit() if root == cache_dir() / "scenes" else None
    claim, grown = Claim(root), threading.Event()

    def one(source: Source) -> Scene:
        own = replace(preparation, classes=None) if source.group == UNLABELLED_GROUP else preparation
        prepared, written = _provide(source, own, claim)
        if written:
            grown.set()
        return prepared

    if ProcessGroup.size > 1:  # each process does its share, and then finds the others' done or waits for their locks
        list(tracked("Preparing", ordered_map(one, ProcessGroup.share(sources)), len(ProcessGroup.share(sources))))
    scenes = list(tracked("Preparing", ordered_map(one, sources), len(sources)))
    if limit is None:
        claim.release()
        return scenes
    _CLAIMS.update(dict.fromkeys(scenes, claim))
    if grown.is_set():
        claim.prune(limit)
    return scenes


@dataclass(frozen=True)
class Prepared:
    """The output folder of `pb-jax prepare`."""

    folder: Path
    settings: Settings
    scenes: list[Scene]
    dataset: str | None = None  # the name of the data set that it holds, if any

    @staticmethod
    def is_at(path: Path) -> bool:
        return (path / MANIFEST).is_file()

    @classmethod
    def open(cls, folder: Path) -> "Prepared":
        manifest = read_versioned(folder / MANIFEST, FORMAT)
        scenes = [
            Scene(folder / "scenes" / one["key"], one["name"], one["group"], one.get("identity", one["key"]))
            for one in manifest["scenes"]
        ]
        return cls(folder, stored_settings(manifest.get("settings"), folder / MANIFEST), scenes, manifest["dataset"])

    def save(self) -> None:
        scenes = [
            {"name": one.name, "group": one.group, "key": one.folder.name, "identity": one.identity}
            for one in self.scenes
        ]
        manifest = {"format": FORMAT, "dataset": self.dataset, "settings": self.settings.model_dump(), "scenes": scenes}
        write_json(self.folder / MANIFEST, manifest)

    def check_serves(self, settings: Settings) -> None:
        if differences := self.settings.differences(settings, _FIXED):
            raise InputError(f"{self.folder}: was prepared with other settings ({differences}); prepare it again")
