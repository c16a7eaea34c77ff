"""Scenes kept under a key of input and settings: in the cache, or in a prepared folder that stands alone."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from filelock import FileLock

from pb_jax.config import Settings, from_config
from pb_jax.console import tracked
from pb_jax.data import scene
from pb_jax.data.prepare import Preparation, write_scene
from pb_jax.data.scene import Scene, read_versioned
from pb_jax.errors import InputError
from pb_jax.io import Source, atomic_path
from pb_jax.runtime import Team, cores, ordered_map

FORMAT = 1
MANIFEST = "prepared.json"
UNLABELLED_GROUP = "test"
# The settings that a prepared folder fixes. Features may be any that its fields allow.
_FIXED = [f"data.{name}" for name in Preparation.__dataclass_fields__ if name != "fields"]


def scene_key(source: Source, preparation: Preparation) -> str:
    """From the input's content, not its dates, so that a changed file can never meet a stale scene."""
    digest = hashlib.sha256(repr((scene.FORMAT, preparation)).encode())
    for path in source.files:
        with path.open("rb") as stream:
            # A data set's labels may lie in its file names.
            digest.update(ascii(path.name).encode() + hashlib.file_digest(stream, "sha256").digest())
    for chunk in () if source.files else source.chunks():
        for name, values in {"xyz": chunk.xyz, **chunk.fields}.items():
            digest.update(repr((name, values.dtype)).encode())
            digest.update(np.ascontiguousarray(values).data)
    return digest.hexdigest()[:32]


def prepare_scenes(sources: Sequence[Source], preparation: Preparation, root: Path) -> list[Scene]:
    """Opens each source's scene under `root`, preparing on all cores those that are not there yet."""
    root.mkdir(parents=True, exist_ok=True)

    def one(source: Source) -> Scene:
        own = replace(preparation, classes=None) if source.group == UNLABELLED_GROUP else preparation
        folder = root / scene_key(source, own)
        with FileLock(folder.with_suffix(".lock")):
            if not folder.exists():
                write_scene(source, own, folder, cores())
        return Scene(folder, source.name, source.group)

    if Team.size > 1:  # each process does its share, and then finds the others' done or waits for their locks
        list(tracked("Preparing", ordered_map(one, Team.share(sources)), len(Team.share(sources))))
    return list(tracked("Preparing", ordered_map(one, sources), len(sources)))


@dataclass(frozen=True)
class Prepared:
    """The output folder of `pb-jax prepare`."""

    folder: Path
    settings: Settings
    scenes: list[Scene]

    @staticmethod
    def is_at(path: Path) -> bool:
        return (path / MANIFEST).is_file()

    @classmethod
    def open(cls, folder: Path) -> "Prepared":
        manifest = read_versioned(folder / MANIFEST, FORMAT)
        scenes = [Scene(folder / "scenes" / one["key"], one["name"], one["group"]) for one in manifest["scenes"]]
        return cls(folder, from_config(manifest["settings"]), scenes)

    def save(self) -> None:
        scenes = [{"name": one.name, "group": one.group, "key": one.folder.name} for one in self.scenes]
        write_json(self.folder / MANIFEST, {"format": FORMAT, "settings": self.settings.model_dump(), "scenes": scenes})

    def check_serves(self, settings: Settings) -> None:
        if differences := self.settings.differences(settings, _FIXED):
            raise InputError(f"{self.folder}: was prepared with other settings ({differences}); prepare it again")


def write_json(path: Path, content: dict) -> None:
    with atomic_path(path) as partial:
        partial.write_text(json.dumps(content, indent=1) + "\n", encoding="utf-8")
