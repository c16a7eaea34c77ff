"""`load` and `export`: a trained model from a run folder or a file, and into a file."""

from collections.abc import Mapping
from pathlib import Path
from typing import TypeAlias

from pb_jax.api.inputs import PathLike
from pb_jax.api.planning.settling import named_features
from pb_jax.data.features import Feature
from pb_jax.errors import InputError
from pb_jax.models import Backbone, choice
from pb_jax.models.experiment import NO_CUSTOM, Custom
from pb_jax.runs import Run, RunFolder, exported
from pb_jax.runs.manifest import Manifest
from pb_jax.system.jax_setup import setup_jax
from pb_jax.system.status import say, warn
from pb_jax.weights import located

BackboneLike: TypeAlias = Backbone | type[Backbone] | str | None  # the text is a built-in name or "package.module:Name"


def load(run: Run | PathLike, *, backbone: BackboneLike = None, features: Mapping[str, Feature] | None = None) -> Run:
    """Load a trained model: the newest checkpoint of a run folder, or an exported file.

    Loading runs no code from the model, so one that was trained with code of your own needs that code again.

    Args:
        run: The folder or file, or "airborne" for the installed model. A `Run` is returned as it is.
        backbone: The backbone that `train` was given, if it was one of your own.
        features: The features that `train` was given.

    Returns:
        The model, which every function that takes a run accepts.

    Example:
        run = pb_jax.load("runs/mine", backbone=Mine())
    """
    return load_with(
        run, Custom(None if backbone is None else choice.find_backbone(backbone), named_features(features))
    )


def load_with(run: Run | PathLike, custom: Custom) -> Run:
    """Load a model with the user's `custom` parts, and warn if its training is unfinished."""
    setup_jax()
    if isinstance(run, Run):
        return run
    path, custom = located(run), custom if custom.backbone or custom.features else NO_CUSTOM
    loaded = exported.read_model(path, custom) if path.is_file() else RunFolder(path).load(custom)
    if custom is not NO_CUSTOM and not loaded.experiment.fits(loaded.variables):
        raise InputError(f"{path}: its weights do not fit the backbone or features given; has their code changed?")
    if loaded.progress < 1:
        warn(
            f"{path} is unfinished, at step {loaded.step:,} and {loaded.progress:.0%} of its schedule, so its labels "
            "may be poor; the command that began it finishes it"
        )
    return loaded


def manifest_of(path: Path) -> Manifest:
    """Read the description of a run folder or an exported file, which needs none of the user's code."""
    return exported.read_manifest(path) if path.is_file() else RunFolder(path).manifest()


def export(run: Run | PathLike, out: PathLike, *, backbone: BackboneLike = None, overwrite: bool = False) -> Path:
    """Write a model as one small file, with its weights, settings, checksum and release.

    Args:
        run: A trained model, its folder, or "airborne".
        out: The file to write, such as "town.pbjax". Whatever labels with, scores or starts from a run takes it.
        backbone: As for `load`.
        overwrite: Replace an earlier exported model at `out`. No other file is ever replaced.

    Returns:
        The path of the file.

    Example:
        pb_jax.export("runs/mine", "town.pbjax")
        pb_jax.predict("town.pbjax", "tile.laz")
    """
    run, path = load(run, backbone=backbone), Path(out)
    if path.exists() and not (overwrite and exported.is_model(path)):
        advice = "pass --overwrite to replace that model" if exported.is_model(path) else "choose another --out"
        raise InputError(f"{path}: already exists; {advice}")
    exported.write_model(run, path)
    say(f"Wrote {path} ({path.stat().st_size / 1e6:.1f} MB)")
    return path
