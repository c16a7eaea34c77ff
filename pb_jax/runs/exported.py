"""A model as one file: a NumPy .npz archive of its weights, with its description as JSON and a checksum."""

import json
import zipfile
import zlib
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from pb_jax.errors import InputError
from pb_jax.io import atomic_path
from pb_jax.models.experiment import NO_CUSTOM, Custom
from pb_jax.runs.manifest import Manifest
from pb_jax.runs.run import Run, checksum
from pb_jax.system.devices import replicate

FORMAT = 1
MAX_BYTES = 8 << 30  # unpacked; the largest published network takes 0.15 GB
_DESCRIPTION, _CHECKSUM = "model.json", "sha256"


def write_model(run: Run, path: Path) -> None:
    """Write all that labelling, scoring and fine-tuning need of `run`. It names none of the training files."""
    custom = {kind: names for kind, names in run.experiment.custom.names().items() if kind == "features"}
    manifest = Manifest(settings=run.settings, custom=custom, profile=run.profile)
    description = {"format": FORMAT, "release": version("pb-jax"), "step": run.step, "progress": run.progress}
    description["temperature"] = run.temperature
    text = json.dumps(description | manifest.model_dump(exclude={"stated", "scenes", "origin"}))
    arrays = flatten_dict(jax.device_get(run.variables), sep="/") | {_DESCRIPTION: np.bytes_(text)}
    with atomic_path(path) as partial, partial.open("wb") as stream:
        np.savez_compressed(stream, **(arrays | {_CHECKSUM: np.bytes_(checksum(arrays).hex())}))


def _read(path: Path) -> tuple[dict, dict[str, np.ndarray]]:
    try:
        with zipfile.ZipFile(path) as members:
            if sum(member.file_size for member in members.infolist()) > MAX_BYTES:
                raise ValueError(f"it unpacks to more than {MAX_BYTES >> 30} GiB")
        with np.load(path) as archive:
            if _DESCRIPTION not in archive:
                raise ValueError("it holds no description")
            arrays = dict(archive)
        if arrays.pop(_CHECKSUM).item() != np.bytes_(checksum(arrays).hex()):
            raise ValueError("its checksum does not match")
        description = json.loads(arrays.pop(_DESCRIPTION).item())
        found = description["format"]
    except (ValueError, KeyError, EOFError, NotImplementedError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path}: damaged, or not a model that pb-jax export wrote ({error})") from error
    if found != FORMAT:
        raise InputError(f"{path}: has format {found}, but this release reads {FORMAT}; upgrade pb-jax")
    return description, arrays


def is_model(path: Path) -> bool:
    """Return whether `path` is an exported model, going by its content."""
    with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return f"{_DESCRIPTION}.npy" in archive.namelist()
    return False


def read_manifest(path: Path) -> Manifest:
    """Read the description of an exported model."""
    return Manifest.parse(_read(path)[0], path)


def read_model(path: Path, custom: Custom = NO_CUSTOM) -> Run:
    """Read an exported model. No code in the file is run."""
    description, arrays = _read(path)
    manifest, variables = Manifest.parse(description, path), {"batch_stats": {}} | unflatten_dict(arrays, sep="/")
    experiment, step, progress = manifest.experiment(custom, path), description["step"], description["progress"]
    temperature = description.get("temperature", 1.0)
    return Run(path, experiment, replicate(variables, local=True), step, manifest.profile, progress, temperature)
