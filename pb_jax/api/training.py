"""`train`: from labelled clouds to a run folder."""

import functools
import os
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax

from pb_jax.api import inputs
from pb_jax.api.inputs import Classes, Columns, Config, Data, Inputs, PathLike
from pb_jax.api.run_plan import plan_run
from pb_jax.api.settling import derived_from_clouds
from pb_jax.api.splits import labelled_scenes, report_classes, split_for_training
from pb_jax.config import Settings, given
from pb_jax.data import profile, stored_batches
from pb_jax.data.batch import Batch
from pb_jax.data.calibrate import calibrate, cut_shares
from pb_jax.data.centres import Centres
from pb_jax.data.sampling import training_batch
from pb_jax.errors import InputError
from pb_jax.io import ReadOptions
from pb_jax.models.build import count_parameters
from pb_jax.runs import Run, RunFolder
from pb_jax.runs.manifest import Manifest
from pb_jax.scenes.classes import ClassTable
from pb_jax.scenes.scene import Scene
from pb_jax.system import devices
from pb_jax.system.jax_setup import setup_jax
from pb_jax.system.status import say
from pb_jax.training.loop import fit

_FEW_STEPS = 50


def train(
    data: Data,
    out: PathLike,
    *,
    val: Data | None = None,
    classes: Classes = None,
    columns: Columns = None,
    up: str | None = None,
    units: str | None = None,
    init_from: Run | PathLike | None = None,
    config: Config = None,
    overrides: Mapping[str, Any] | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    seed: int | None = None,
    checkpoint_every: int | None = None,
    started: float | None = None,
) -> Run:
    """Trains on labelled `data` into the folder `out`, or resumes the same run there, and returns the model.

    `classes` maps names to codes, as in {"ground": 2, "vegetation": [5, 3, 4]}. `overrides` maps settings to
    values, as in {"model.width": 64}. `minutes` counts from `started`, a `time.monotonic()`, by default now.
    `init_from` is a run to fine-tune, which also gives the network, grid, features and classes their defaults.
    """
    started = started or time.monotonic()
    setup_jax()
    folder = RunFolder(os.fspath(out))
    reading = ReadOptions(columns, up, units)
    own, held = Inputs.of(data, reading), Inputs([], []) if val is None else Inputs.of(val, reading)
    options = {"steps": steps, "minutes": minutes, "seed": seed, "checkpoint_every": checkpoint_every}
    changes = {**(overrides or {}), **{f"train.{k}": v for k, v in options.items() if v is not None}}
    plan = plan_run(folder, config, classes, changes, own.prepared, init_from)
    settings = _with_packs(plan.settings)
    if any(one.settings.data.score_absent for one in (*own.prepared, *held.prepared)):  # a data set's own rule
        settings = settings.updated({"data.score_absent": True})
    say(f"Device: {devices.describe()}")

    table = ClassTable.parse(settings.data.classes) if settings.data.classes else None
    own, held = own.labelled(table), held.labelled(table)
    settings = derived_from_clouds(settings, own.sources, held.sources)
    with inputs.scratch_folder() as scratch:
        training, validation = split_for_training(labelled_scenes(own, settings, scratch), settings)
        validation += labelled_scenes(held, settings, scratch)
        training = _without(validation, training)
        _report_splits(training, validation, settings)
        settings = settings if plan.resumed else calibrate(settings, training)
        _describe(settings, training)
        batch_at, stored = _batch_source(own, training, settings)
        advice = "lower batch.crops (with batch.accumulate to make up for it), or set model.remat=True"
        manifest = Manifest(
            settings=settings,
            stated=plan.stated,
            scenes=[scene.identity for scene in training],
            profile=profile.profile(training, settings.data),
            origin=plan.origin,
        )
        with folder.writing(manifest), devices.memory_advice(advice):
            fit(folder, settings, batch_at, validation, turn=stored, started=started, variables=plan.variables)
    run = folder.load()
    say(f"Saved {folder.path} at step {run.step}")
    if run.step < min(_FEW_STEPS, settings.train.steps or _FEW_STEPS):
        say("That is too few steps to learn: the minutes went on preparing and compiling. Train again with more")
    return run


def _with_packs(settings: Settings) -> Settings:
    least = jax.device_count() * settings.batch.accumulate
    settings = settings.filled({"batch.packs": least})
    if given(settings.batch.packs) % least:
        raise InputError(f"batch.packs must be a multiple of {least}: the number of devices times batch.accumulate")
    return settings


def _without(validation: Sequence[Scene], training: list[Scene]) -> list[Scene]:
    """A validation folder inside the training folder must not leak into training."""
    keys = {scene.identity for scene in validation}
    rest = [scene for scene in training if scene.identity not in keys]
    if not rest:
        say("Validation uses the training data, so its scores show fit and not accuracy")
    elif len(rest) < len(training):
        say(f"Left {len(training) - len(rest)} validation cloud(s) out of training")
    return rest or training


def _report_splits(training: Sequence[Scene], validation: Sequence[Scene], settings: Settings) -> None:
    table = ClassTable.parse(given(settings.data.classes))
    unscored = "its IoU counts as zero" if settings.data.score_absent else "mIoU leaves it out"
    for title, scenes, effect in (
        ("Training data", training, "the model cannot learn it"),
        ("Validation data", validation, unscored),
    ):
        if not scenes:
            continue
        report_classes(title, scenes, table)
        present = {code for scene in scenes for code, count in scene.code_counts.items() if count}
        if absent := [name for name, codes in zip(table.names, table.codes, strict=True) if present.isdisjoint(codes)]:
            say(f"  warning: no point has the class {' or '.join(map(repr, absent))}, so {effect}")


def _describe(settings: Settings, scenes: Sequence[Scene]) -> None:
    data, crop, batch, model = settings.data, settings.crop, settings.batch, settings.model
    say(f"Grid {data.grid} m; features {', '.join(given(data.features))}")
    say(f"Crops: {crop.shape}s of radius {crop.radius} m, at most {crop.max_points:,} points")
    say(f"A step: {batch.packs} pack(s)" + (f" of about {batch.crops:g} crops" if batch.crops else ""))
    say(f"Capacities {batch.capacities}; neighbours {batch.neighbors}")
    full, crowded = cut_shares(settings, scenes)
    say(
        f"Cut to fit: {full:.0%} of crops, and {crowded:.0%} of the finest neighbourhoods (raise batch.whole for fewer)"
    )
    chances = {"houses": settings.augment.houses, "yards": settings.augment.yards}
    if made := [f"{name} on {chance:.0%} (augment.{name})" for name, chance in chances.items() if chance]:
        say(f"Generated structures are put on the crops: {', '.join(made)}")
    say(f"Network: {model.backbone} of width {model.width}, {count_parameters(settings):,} parameters")


def _batch_source(own: Inputs, scenes: Sequence[Scene], settings: Settings) -> tuple[Callable[[int], Batch], bool]:
    """This process's packs for each step, and whether it comes from disk."""
    numbers = devices.own_packs(given(settings.batch.packs))
    for folder in (prepared.folder / "batches" for prepared in own.prepared):
        if (folder / stored_batches.MANIFEST).exists():
            stored = stored_batches.StoredBatches(folder)
            if stored.written < stored.count:
                say(f"The batches in {folder} are unfinished; building batches live")
            elif other := stored.mismatches(settings, scenes):
                say(f"The batches in {folder} differ in {', '.join(other)}; building batches live")
            else:
                say(f"Reading {stored.count:,} stored batches")
                return functools.partial(stored.at_step, settings, numbers=numbers), True
    centres = Centres(scenes, given(settings.crop.radius), settings.crop.balance)
    return functools.partial(training_batch, centres, settings, numbers=numbers), False
