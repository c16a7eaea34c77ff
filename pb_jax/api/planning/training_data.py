"""From a plan and the user's clouds to training scenes, complete settings and a source of batches."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax

from pb_jax.airborne import presets
from pb_jax.api.inputs import Inputs
from pb_jax.api.loading import BackboneLike
from pb_jax.api.planning import splits
from pb_jax.api.planning.run_plan import Plan
from pb_jax.api.planning.settling import known_classes, named_features, settled_by_clouds
from pb_jax.config.settings import DataSettings
from pb_jax.data.calibrate import cut_shares
from pb_jax.data.centres import Centres
from pb_jax.data.features import Feature
from pb_jax.data.pipeline import Augmentation
from pb_jax.data.sampling import training_batch
from pb_jax.data.stored_batches import MANIFEST, StoredBatches
from pb_jax.errors import InputError
from pb_jax.models.choice import find_backbone
from pb_jax.models.experiment import NO_CUSTOM, Custom, Experiment, LossTerm
from pb_jax.scenes.scene import Scene
from pb_jax.scenes.store import Prepared
from pb_jax.system import devices
from pb_jax.system.status import say, warn
from pb_jax.training.feed import Feed, suited_reuse
from pb_jax.training.transfer import fine_tuning_settings


def custom_parts(
    backbone: BackboneLike = None,
    features: Mapping[str, Feature] | None = None,
    losses: Mapping[str, LossTerm] | None = None,
    augmentations: Mapping[str, Augmentation] | None = None,
) -> Custom:
    """Check and bundle the code that a user gives to `train`."""
    parts: list[Any] = [named_features(features), tuple((losses or {}).items()), tuple((augmentations or {}).items())]
    return Custom(None if backbone is None else find_backbone(backbone), *parts)


@dataclass(frozen=True)
class TrainingData:
    """An experiment whose settings are complete, and the scenes that it trains and validates on."""

    experiment: Experiment
    training: list[Scene]
    validation: list[Scene]
    stored: StoredBatches | None  # those of a prepared folder, if they fit the settings

    @classmethod
    def of(cls, plan: Plan, own: Inputs, held: Inputs, scratch: Path) -> "TrainingData":
        """Prepare the training data `own` and the validation data `held`, and measure what `plan` leaves unset."""
        least = jax.device_count() * plan.draft.provisional.batch.accumulate
        draft = plan.draft.filled({"batch.packs": least})
        if draft.provisional.batch.packs % least:
            raise InputError(f"batch.packs must be a multiple of {least}: the number of devices times batch.accumulate")
        if any(one.settings.provisional.data.score_absent for one in (*own.prepared, *held.prepared)):
            draft = draft.updated({"data.score_absent": True})  # a data set's own rule
        own = own.labelled(known_classes(draft))
        custom = plan.custom if plan.custom.backbone or plan.custom.names() else NO_CUSTOM
        if plan.resumed:
            features = presets.feature_set(draft.provisional, custom.features)
        else:
            draft, features = settled_by_clouds(draft, own.sources, held.sources, custom.features)

        settings = draft.provisional
        held = held.labelled(settings.data.classes)
        training, validation = splits.split_for_training(
            splits.labelled_scenes(own, settings, features, scratch), settings
        )
        validation += splits.labelled_scenes(held, settings, features, scratch)
        training = splits.without_copies(validation, training)
        _report_splits(plan, training, validation, settings.data)
        if plan.source:
            lacking = set(splits.absent_classes(training, settings.data.classes)) & set(plan.source.classes.names)
            draft = draft.updated(fine_tuning_settings(bool(lacking), plan.stated))
        if not plan.resumed:
            settings = presets.calibrated(draft, training, lambda trial: Experiment(trial, custom).pipeline)
        experiment = Experiment(settings, custom)
        stored = _stored_batches(own.prepared, experiment, training)
        if "batch.reuse" in draft.unset and not stored and not experiment.pipeline.recipe.voxels:  # which cannot turn
            experiment = experiment.updated({"batch.reuse": suited_reuse()})
        return cls(experiment, training, validation, stored)

    def describe(self) -> None:
        """Say which settings were chosen."""
        settings = self.experiment.settings
        data, crop, batch = settings.data, settings.crop, settings.batch
        say(f"Preset {data.preset}; grid {data.grid} m; features {', '.join(data.features)}")
        say(f"Crops: {crop.shape}s of radius {crop.radius} m, at most {crop.max_points:,} points")
        say(f"A step: {batch.packs} pack(s) of about {batch.crops:.3g} crops")
        if batch.reuse > 1:
            say(f"Each batch serves {batch.reuse} steps, turned anew for each, to keep the device busy (batch.reuse)")
        say(f"Capacities {batch.capacities}; neighbours {batch.neighbors}")
        full, crowded = cut_shares(self.experiment.pipeline, self.training)
        cut = f", and {crowded:.0%} of the finest neighbourhoods (raise batch.whole for fewer)" if crowded else ""
        say(f"Cut to fit: {full:.0%} of crops{cut}")
        presets.describe(settings)
        say(f"Network: {settings.model.backbone}, {self.experiment.count_parameters():,} parameters")

    def feed(self) -> Feed:
        """Return the source of this process's packs."""
        settings = self.experiment.settings
        numbers, reuse = devices.own_packs(settings.batch.packs), settings.batch.reuse
        if self.stored:
            return Feed(functools.partial(self.stored.at_step, settings, numbers=numbers), reuse, stored=True)
        centres = Centres(self.training, settings.crop)
        return Feed(functools.partial(training_batch, centres, self.experiment.pipeline, numbers=numbers), reuse)


def _stored_batches(
    prepared: Sequence[Prepared], experiment: Experiment, scenes: Sequence[Scene]
) -> StoredBatches | None:
    """Return the batches of a prepared folder if they are those that `experiment` would build, or say why not."""
    own_parts = list(dict(experiment.custom.features + experiment.custom.augmentations))
    for folder in (one.folder / "batches" for one in prepared):
        if (folder / MANIFEST).exists():
            stored = StoredBatches(folder)
            if stored.written < stored.count:
                say(f"The batches in {folder} are unfinished; building batches live")
            elif other := stored.mismatches(experiment.settings, scenes) + own_parts:
                say(f"The batches in {folder} differ in {', '.join(other)}; building batches live")
            else:
                say(f"Reading {stored.count:,} stored batches")
                return stored
    return None


def _report_splits(plan: Plan, training: Sequence[Scene], validation: Sequence[Scene], data: DataSettings) -> None:
    unlearnt = "the model keeps what it knows of it" if plan.origin else "the model cannot learn it"
    unscored = "its IoU counts as zero" if data.score_absent else "mIoU leaves it out"
    for title, scenes, effect in (("Training data", training, unlearnt), ("Validation data", validation, unscored)):
        if scenes:
            splits.report_classes(title, scenes, data.classes)
            if absent := splits.absent_classes(scenes, data.classes):
                warn(f"no point of the {title.lower()} has the class {' or '.join(map(repr, absent))}, so {effect}")
