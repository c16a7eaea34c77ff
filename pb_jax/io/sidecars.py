"""The files that lie beside a cloud under its name: a coordinate system (.prj) and LAS waveforms (.wdp)."""

import filecmp
import os
import shutil
from pathlib import Path

from pb_jax.errors import InputError
from pb_jax.io.atomic import atomic_path
from pb_jax.io.formats import format_of


def find_sidecar(cloud: Path, suffix: str) -> Path | None:
    """Return the file with `suffix`, in either case, in place of or after the cloud's own suffix."""
    stems = [cloud.stem, cloud.name, cloud.stem.removesuffix(".copc")]
    paths = (cloud.with_name(stem + end) for stem in stems for end in (suffix, suffix.upper()))
    return next(filter(os.path.isfile, paths), None)


def sidecars_to_copy(source: Path, target: Path) -> dict[Path, Path]:
    """Return each sidecar of `source` that `target` needs and lacks, with its new path. Another file is refused."""
    needed = {}
    for suffix in [".prj", *([".wdp"] if format_of(source) == format_of(target) == "las" else [])]:
        if (own := find_sidecar(source, suffix)) is None:
            continue
        if (there := find_sidecar(target, suffix)) is None:
            needed[own] = target.with_suffix(suffix)
        elif not filecmp.cmp(own, there, shallow=False):
            raise InputError(f"{there}: differs from {own}, which belongs beside {target.name}; move it away first")
    return needed


def copy_sidecars(paths: dict[Path, Path]) -> None:
    """Copy each file to its new path."""
    for own, new in paths.items():
        with atomic_path(new) as partial:
            shutil.copyfile(own, partial)
