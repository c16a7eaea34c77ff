"""Scenes kept under a key of input and settings: in the cache, or in a prepared folder that stands alone."""

import weakref
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from filelock import FileLock

from pb_jax.config import Draft, Settings
from pb_jax.config.draft import differences
from pb_jax.config.stored import stored_settings
from pb_jax.errors import InputError
from pb_jax.io import Source, write_json
from pb_jax.scenes.cache import SceneCache
from pb_jax.scenes.keys import SceneDigests
from pb_jax.scenes.prepare import Preparation, write_scene
from pb_jax.scenes.scene import Scene, read_versioned
from pb_jax.system.parallel import ProcessGroup, ordered_map
from pb_jax.system.resources import cache_dir, cores
from pb_jax.system.scratch import scratch_folder
from pb_jax.system.status import tracked

FORMAT = 1
MANIFEST = "prepared.json"
UNLABELLED_GROUP = "test"
# The settings that a prepared folder fixes. Features may be any that its fields allow.
_FIXED = [f"data.{name}" for name in Preparation.__dataclass_fields__ if name != "fields"]
# A scene opens its files late, so a cached one stays pinned for as long as it lives.
_PINNED_BY = weakref.WeakKeyDictionary[Scene, SceneCache]()


def scene_key(source: Source, preparation: Preparation) -> str:
    """Return a digest of all that decides what a scene holds: the input, its reader, the settings and the release."""
    return SceneDigests(source, preparation).key


def prepare_scenes(sources: Sequence[Source], preparation: Preparation, root: Path) -> list[Scene]:
    """Open each source's scene under `root`, preparing on all cores those that are not there yet.

    In the cache, new scenes push out old ones, but never one that a living `Scene` of any process stands for.
    """
    if not sources:
        return []
    cache = SceneCache(root) if root == cache_dir() / "scenes" else None
    written: list[Path] = []

    def open_scene(source: Source) -> Scene:
        own = replace(preparation, classes=preparation.classes and preparation.classes.for_file(source.name))
        own = replace(own, classes=None) if source.group == UNLABELLED_GROUP else own
        stamps, digests = _stamps(source), SceneDigests(source, own)
        folder, identity = root / digests.key, digests.identity
        if cache:
            cache.pin(digests.key)
        if not folder.exists():
            _write_once(source, own, folder, scratch, stamps)
            written.append(folder)
        return Scene(folder, source.name, source.group, identity)

    with scratch_folder(root) as scratch:
        if ProcessGroup.size > 1:  # each process does its share, and then finds the others' done or waits for them
            share = ProcessGroup.share(sources)
            list(tracked("Preparing", ordered_map(open_scene, share), len(share)))
        scenes = list(tracked("Preparing", ordered_map(open_scene, sources), len(sources)))
    if cache:
        _PINNED_BY.update(dict.fromkeys(scenes, cache))
        if written:
            cache.prune()
    return scenes


def _stamps(source: Source) -> list[tuple[int, int, int]]:
    return [(stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in map(Path.stat, source.files)]


def _write_once(source: Source, preparation: Preparation, folder: Path, scratch: Path, stamps: list) -> None:
    """Write a scene unless another thread or process does. `stamps` are those of the files before they were hashed."""
    with FileLock(lock := folder.with_suffix(".lock")):
        if not folder.exists():
            write_scene(source, preparation, scratch / folder.name, cores())
            if _stamps(source) != stamps:  # the scene would hold other content than its key says
                raise InputError(f"{source.name}: changed while it was being read; try again once it is complete")
            (scratch / folder.name).rename(folder)
    with suppress(OSError):  # safe now: whoever still waits for it will find the scene
        lock.unlink()


@dataclass(frozen=True)
class Prepared:
    """The output folder of `pb-jax prepare`."""

    folder: Path
    settings: Draft
    scenes: list[Scene]
    dataset: str | None = None  # the name of the data set that it holds, if any

    @staticmethod
    def is_at(path: Path) -> bool:
        """Return whether `path` is a prepared folder."""
        return (path / MANIFEST).is_file()

    @classmethod
    def open(cls, folder: Path) -> "Prepared":
        """Read the prepared folder at `folder`."""
        manifest = read_versioned(folder / MANIFEST, FORMAT)
        scenes = [
            Scene(folder / "scenes" / one["key"], one["name"], one["group"], one.get("identity", one["key"]))
            for one in manifest["scenes"]
        ]
        return cls(folder, stored_settings(manifest.get("settings"), folder / MANIFEST), scenes, manifest["dataset"])

    def save(self) -> None:
        """Write the manifest that lists the scenes and settings."""
        scenes = [
            {"name": one.name, "group": one.group, "key": one.folder.name, "identity": one.identity}
            for one in self.scenes
        ]
        manifest = {"format": FORMAT, "dataset": self.dataset, "settings": self.settings.tree(), "scenes": scenes}
        write_json(self.folder / MANIFEST, manifest)

    def check_serves(self, settings: Settings) -> None:
        """Raise `InputError` if `settings` need scenes that are prepared in another way."""
        if other := differences(self.settings.flat(), settings.flat(), _FIXED):
            raise InputError(f"{self.folder}: was prepared with other settings ({other}); prepare it again")
