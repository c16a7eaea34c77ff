"""Training batches on disk: the live builder's output, one .npy file per field with a leading batch axis."""

import functools
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pb_jax.config import Settings
from pb_jax.config.stored import BEFORE_IT_EXISTED, RETIRED
from pb_jax.data.batch import Batch, batch_of, named_arrays
from pb_jax.data.centres import Centres
from pb_jax.data.pipeline import Pipeline
from pb_jax.data.sampling import training_batch
from pb_jax.errors import InputError
from pb_jax.io import write_json
from pb_jax.scenes.scene import Scene, load_array, read_versioned
from pb_jax.system.parallel import ordered_map
from pb_jax.system.status import say, tracked

FORMAT = 1
MANIFEST = "batches.json"
_NOT_BUILT_IN = (
    "augment.drop",
    "data.holdout",
    *RETIRED,
)  # the device drops features, and the scenes are listed anyway
_SYNC_EVERY = 64  # batches; an interruption loses at most these


def _identity(settings: Settings, scenes: Sequence[Scene]) -> dict[str, str]:
    """All that decides which batches the builder makes, apart from the seed."""
    built_with = ("data.", "crop.", "augment.", "batch.capacities", "batch.neighbors", "batch.raw_share")
    identity: dict[str, Any] = {
        name: value
        for name, value in settings.flat().items()
        if name.startswith(built_with) and not name.startswith(_NOT_BUILT_IN)
    }
    retro, model = settings.retro, settings.model
    identity |= {"model.backbone": model.backbone, "model.levels": model.levels, "model.k": model.k}
    identity |= {"model.raw_points": model.raw_points, "model.direction_head": model.direction_head}
    identity["guided levels"] = settings.model.guided
    identity["Retro-FPN's tables"] = settings.model.retro and (retro.k, retro.rates, retro.height)
    identity["training scenes"] = [scene.identity for scene in scenes]
    return {name: repr(value) for name, value in identity.items()}


class StoredBatches:
    """Reads a folder of batches, which needs no neighbour search."""

    def __init__(self, folder: Path) -> None:
        self._manifest = read_versioned(folder / MANIFEST, FORMAT)
        self.count: int = self._manifest["count"]
        self.written: int = self._manifest["written"]
        self._arrays = {name: load_array(folder / f"{name}.npy") for name in self._manifest["arrays"] if self.written}

    def mismatches(self, settings: Settings, scenes: Sequence[Scene]) -> list[str]:
        """Return the settings in which these batches differ from those that `settings` would build."""
        stored = {name: repr(value) for name, value in BEFORE_IT_EXISTED.items()} | self._manifest["built_with"]
        ours = _identity(settings, scenes)
        names = ours.keys() | {name for name in self._manifest["built_with"] if not name.startswith(_NOT_BUILT_IN)}
        if "data.preset" not in stored:  # release 0.1.0 had none of the settings that a preset adds
            names &= stored.keys()
        return [name for name in sorted(names) if stored.get(name, "0.0") != ours.get(name, "0.0")]

    def batch(self, indices: Sequence[int]) -> Batch:
        """Read the stored batches at `indices`, each a single pack, as the packs of one batch."""
        chosen = indices[0] if len(indices) == 1 else (list(indices), 0)  # one needs no copy
        return batch_of({name: array[chosen] for name, array in self._arrays.items()})

    def at_step(self, settings: Settings, step: int, numbers: Sequence[int]) -> Batch:
        """Read the packs `numbers` of a step, in place of `training_batch`. Each epoch has its own order."""
        places = (divmod(step * settings.batch.packs + number, self.count) for number in numbers)
        return self.batch([_order(settings.train.seed, epoch, self.count)[position] for epoch, position in places])


@functools.lru_cache(maxsize=4)
def _order(seed: int, epoch: int, count: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(count)


def write_batches(folder: Path, scenes: Sequence[Scene], pipeline: Pipeline, count: int) -> None:
    """Store the batches of steps 0 to count − 1, going on from where an earlier call was interrupted."""
    settings = pipeline.settings
    centres = Centres(scenes, settings.crop)
    example, written = named_arrays(training_batch(centres, pipeline, 0)), 0
    size = sum(array.nbytes for array in example.values())
    if (folder / MANIFEST).exists():
        earlier = StoredBatches(folder)
        if other := earlier.mismatches(settings, scenes) + ["their number"] * (earlier.count != count):
            raise InputError(f"{folder}: holds batches that differ in {', '.join(other)}; delete it to replace them")
        written = earlier.written
    elif any(folder.glob("*")):
        raise InputError(f"{folder}: holds files that are no stored batches; choose another --out")
    say(f"{count:,} batches of {size / 1e6:,.1f} MB take {count * size / 1e9:,.2f} GB in {folder}")
    folder.mkdir(exist_ok=True)
    if (free := shutil.disk_usage(folder).free) < (count - written) * size:
        raise InputError(f"{folder}: only {free / 1e9:,.2f} GB are free; ask for fewer --batches")

    manifest = {"format": FORMAT, "count": count, "arrays": list(example), "built_with": _identity(settings, scenes)}
    write_json(folder / MANIFEST, manifest | {"written": written})  # first, to mark the folder as ours
    mode = "r+" if written else "w+"
    arrays = {
        name: np.lib.format.open_memmap(folder / f"{name}.npy", mode, array.dtype, (count, *array.shape))
        for name, array in example.items()
    }

    def store(step: int) -> int:
        for name, array in named_arrays(training_batch(centres, pipeline, step)).items():
            arrays[name][step] = array
        return step + 1

    for done in tracked("Storing batches", ordered_map(store, range(written, count)), count - written):
        if done % _SYNC_EVERY == 0 or done == count:
            for array in arrays.values():
                array.flush()
            write_json(folder / MANIFEST, manifest | {"written": done})
