"""`train`: from labelled clouds to a run folder."""

import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from pb_jax.api import inputs
from pb_jax.api.inputs import Classes, Columns, Config, Data, Inputs, PathLike
from pb_jax.api.loading import BackboneLike
from pb_jax.api.planning.run_plan import plan_run
from pb_jax.api.planning.settling import class_table
from pb_jax.api.planning.training_data import TrainingData, custom_parts
from pb_jax.data.features import Feature
from pb_jax.data.pipeline import Augmentation
from pb_jax.io import ReadOptions
from pb_jax.models.experiment import LossTerm
from pb_jax.runs import Run, RunFolder
from pb_jax.runs.manifest import Manifest
from pb_jax.runs.profile import profile
from pb_jax.system import devices
from pb_jax.system.jax_setup import setup_jax
from pb_jax.system.status import say, warn
from pb_jax.training.loop import run_training
from pb_jax.training.transfer import transferred_variables

_FEW_STEPS = 50


def train(
    data: Data,
    out: PathLike,
    *,
    val: Data | None = None,
    classes: Classes = None,
    backbone: BackboneLike = None,
    features: Mapping[str, Feature] | None = None,
    losses: Mapping[str, LossTerm] | None = None,
    augmentations: Mapping[str, Augmentation] | None = None,
    init_from: Run | PathLike | None = None,
    config: Config = None,
    overrides: Mapping[str, Any] | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    seed: int | None = None,
    checkpoint_every: int | None = None,
    columns: Columns = None,
    up: str | None = None,
    units: str | None = None,
    started: float | None = None,
) -> Run:
    """Train a model on labelled clouds. The same call resumes a run that was stopped.

    Args:
        data: Files, folders, prepared folders, `PointCloud`s, `Source`s or (xyz, labels) pairs.
        out: The run folder.
        val: Labelled data to score during training.
        classes: The codes of each class, as in {"ground": 2, "vegetation": [5, 3, 4]}. Default: a class for each code.
        backbone: A built-in name, or a `pb_jax.models.Backbone` of your own.
        features: Your own input features, by name. They join the default ones, unless `data.features` is given.
        losses: Terms to add to the loss, by name. Each maps (outputs, batch) to a number, inside `jax.jit`.
        augmentations: Your own augmentations, by name. Each maps (crop, NumPy generator) to a crop.
        init_from: A model to fine-tune. It also gives the network, grid, features and classes their defaults.
        config: A config file, or what `default_config` returns.
        overrides: Settings to change, as in {"model.width": 64}.
        steps, minutes: The length of the run, whichever ends first. Default: 3,000 steps.
        seed: The seed of the weights and batches.
        checkpoint_every: The number of steps between checkpoints.
        columns, up, units: How to read the clouds, as for `read_cloud`.
        started: The `time.monotonic()` from which `minutes` count. Default: now.

    Returns:
        The trained model.

    Example:
        run = pb_jax.train("tiles/train", "runs/mine", classes={"ground": 2, "building": 6}, minutes=5)
    """
    started = started or time.monotonic()
    setup_jax()
    folder, reading = RunFolder(Path(out)), ReadOptions(columns, up, units)
    own, held = Inputs.of(data, reading), Inputs([], []) if val is None else Inputs.of(val, reading)
    options = {"steps": steps, "minutes": minutes, "seed": seed, "checkpoint_every": checkpoint_every}
    given = {f"train.{key}": value for key, value in options.items()} | {"data.classes": class_table(classes)}
    changes = {**(overrides or {}), **{name: value for name, value in given.items() if value is not None}}
    custom = custom_parts(backbone, features, losses, augmentations)
    plan = plan_run(config, changes, custom, own.prepared, folder, init_from)
    say(f"Device: {devices.describe()}")

    with inputs.scratch_folder() as scratch:
        found = TrainingData.of(plan, own, held, scratch)
        found.describe()
        experiment = found.experiment
        variables = transferred_variables(plan.source, experiment) if plan.source else None
        manifest = Manifest(
            settings=experiment.settings,
            stated=plan.stated,
            scenes=[scene.identity for scene in found.training],
            custom=experiment.custom.names(),
            profile=profile(found.training, experiment.pipeline),
            origin=plan.origin,
        )
        advice = "lower batch.crops (with batch.accumulate to make up for it), or set model.remat=True"
        with folder.writing(manifest), devices.memory_advice(advice):
            run_training(folder, experiment, found.feed(), found.validation, started=started, variables=variables)
    run = replace(folder.load(experiment.custom), experiment=experiment)
    say(f"Saved {folder.path} at step {run.step}")
    if run.step < min(_FEW_STEPS, experiment.settings.train.steps or _FEW_STEPS):
        warn("that is too few steps to learn: the minutes went on preparing and compiling; train again with more")
    return run
