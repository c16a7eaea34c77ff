"""The two digests of a scene: the key of its folder, and the identity by which runs recognise their data."""

import hashlib
import inspect
from functools import cached_property
from importlib.metadata import version

import numpy as np

from pb_jax.io import Source
from pb_jax.scenes import scene
from pb_jax.scenes.prepare import Preparation

_RELEASE = version("pb-jax")


class SceneDigests:
    """The digests of the scene that `preparation` makes of `source`. Both follow content, and never dates."""

    def __init__(self, source: Source, preparation: Preparation) -> None:
        self._source, self._preparation = source, preparation

    @cached_property
    def key(self) -> str:
        """A digest of all that decides what the scene holds, so that no stale scene is ever found under it."""
        source = self._source
        # A source that filters another has the same files, and differs only in the function that reads it.
        reader = getattr(source.chunks, "func", source.chunks)  # of a `functools.partial`
        reading = source.format, source.options, [getattr(reader, name, "") for name in ("__module__", "__qualname__")]
        parts = _RELEASE, scene.FORMAT, self._preparation, reading, self._files or self.identity
        return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]

    @cached_property
    def identity(self) -> str:
        """A digest of the user's data and settings alone. Stored runs hold it, so no release may change it."""
        source, options = self._source, self._source.options
        digest = hashlib.sha256(_settings_text(self._preparation).encode())
        if source.files and options.columns is None:
            # A data set's cloud is all its files. Any other is its first, without those that lie beside it.
            digest.update(b"".join(self._files if source.group else self._files[:1]))
            if options.up not in (None, "z") or options.units:
                digest.update(f"{options.up or 'z'} {options.units}".encode())
        else:
            for chunk in inspect.unwrap(source.chunks)():  # as given, before any filter
                for name, values in {"xyz": chunk.xyz, **chunk.fields}.items():
                    digest.update(repr((name, values.dtype, values.shape)).encode())
                    digest.update(np.ascontiguousarray(values).data)
        return digest.hexdigest()[:32]

    @cached_property
    def _files(self) -> list[bytes]:
        digests = []
        for path in self._source.files:
            # A data set's labels may lie in its file names. Any other file is the same cloud when renamed.
            name = path.name if self._source.group else path.suffix.lower()
            with path.open("rb") as stream:
                digests.append(ascii(name).encode() + hashlib.file_digest(stream, "sha256").digest())
        return digests


def _settings_text(p: Preparation) -> str:
    """Return the text that release 0.1.0 hashed, spelled out so that no change to these classes can alter it."""
    classes = None if p.classes is None else f"ClassTable(names={p.classes.names!r}, codes={p.classes.codes!r})"
    if p.classes and p.classes.partial:
        classes = f"{classes}, {[(one.classes, one.codes) for one in p.classes.partial]}"
    return (
        f"(1, Preparation(grid={p.grid!r}, layers={p.layers}, subsample={p.subsample}, fields={p.fields!r}, "
        f"normal_neighbors={p.normal_neighbors}, classes={classes}, boundary_neighbors={p.boundary_neighbors}, "
        f"boundary_on={p.boundary_on!r}, zero_boundary_direction={p.zero_boundary_direction}))"
    )
