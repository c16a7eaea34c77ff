"""Batches for the published networks, from real points where they are at hand."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pb_jax.api import inputs
from pb_jax.api.settling import requested_settings
from pb_jax.config import Settings, given
from pb_jax.data.batch import Batch
from pb_jax.data.calibrate import calibrate
from pb_jax.data.centres import Centres
from pb_jax.data.sampling import training_batch
from pb_jax.datasets import s3dis, synthetic

ROOT = Path(__file__).resolve().parents[1]
REAL_TILES = ROOT.parent / "shared" / "data" / "ign" / "train"


class Workload(NamedTuple):
    settings: Settings
    batch: Batch


def rooms(s3dis_folder: Path | None) -> Sequence[inputs.Item]:
    """The first real rooms in a folder, or else generated ones."""
    if s3dis_folder:
        return s3dis.sources(s3dis_folder, False)[:8]
    return [synthetic.make_room(seed) for seed in range(4)]


def config(name: str) -> Path:
    return ROOT / "configs" / f"{name}.py"


def workload(name: str, data: inputs.Data, changes: Mapping[str, Any] | None = None, candidates: int = 15) -> Workload:
    """Of some training batches for the config `name`, the one of median fill."""
    settings = requested_settings(config(name), None, changes)
    with inputs.scratch_folder() as scratch:
        scenes = inputs.labelled_scenes(Inputs.of(data), settings, scratch)
        settings = calibrate(settings, scenes)
        centres = Centres(scenes, given(settings.crop.radius), settings.crop.balance)
        batches = [training_batch(centres, settings, step) for step in range(candidates)]
    return Workload(settings, sorted(batches, key=lambda batch: batch.levels[0].mask.sum())[candidates // 2])


def outdoor(tiles: Path) -> Workload:
    """SensatUrban's grid and spheres on LAS tiles, with the 8 inputs of the 32.78 M network."""
    return workload("sensaturban_kpconv", tiles, {"data.features": ("one", "z", "normal", "returns", "intensity")})
