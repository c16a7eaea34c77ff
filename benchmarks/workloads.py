"""Batches for the published networks, from real points where they are at hand."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pb_jax.api import inputs
from pb_jax.api.planning.run_plan import plan_run
from pb_jax.api.planning.training_data import TrainingData
from pb_jax.config import Settings
from pb_jax.data.batch import Batch
from pb_jax.datasets import s3dis, synthetic
from pb_jax.models.experiment import NO_CUSTOM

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
    with inputs.scratch_folder() as scratch:
        plan = plan_run(config(name), {**(changes or {}), "batch.packs": 1}, NO_CUSTOM)
        found = TrainingData.of(plan, inputs.Inputs.of(data), inputs.Inputs([], []), scratch)
        batches = list(map(found.feed().batch_at, range(candidates)))
    batches.sort(key=lambda batch: batch.levels[0].mask.sum())
    return Workload(found.experiment.settings, batches[candidates // 2])


def outdoor(tiles: Path) -> Workload:
    """SensatUrban's grid and spheres on LAS tiles, with the 8 inputs of the 32.78 M network."""
    return workload("sensaturban_kpconv", tiles, {"data.features": ("one", "z", "normal", "returns", "intensity")})
