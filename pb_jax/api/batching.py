"""`batches`: ready batches, and the network that fits them, for a training loop of one's own."""

import functools
import itertools
import weakref
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import jax

from pb_jax.api import inputs
from pb_jax.api.inputs import Classes, Columns, Config, Data, Inputs
from pb_jax.api.loading import BackboneLike
from pb_jax.api.planning.run_plan import plan_run
from pb_jax.api.planning.settling import class_table
from pb_jax.api.planning.training_data import TrainingData, custom_parts
from pb_jax.data.batch import Batch
from pb_jax.data.features import Feature
from pb_jax.data.parcels import Layout, Parcel
from pb_jax.data.pipeline import Augmentation
from pb_jax.errors import InputError
from pb_jax.io import ReadOptions
from pb_jax.models.experiment import Experiment, Variables
from pb_jax.runs import Run
from pb_jax.runs.profile import profile
from pb_jax.system.jax_setup import setup_jax
from pb_jax.training.step import augmented, step_keys


class Batches:
    """The batches that `train` would see, in its order and on the devices. Iterating yields `train.steps` of them.

    Attributes:
        settings: The complete settings, with all that was derived from the data.
        model: The Flax module that `train` would use. `model.apply(variables, batch)` gives its `Outputs`.
    """

    def __init__(self, data: TrainingData) -> None:
        self._data, self._experiment = data, data.experiment
        self.settings, self.model = data.experiment.settings, data.experiment.model

    def __iter__(self) -> Iterator[Batch]:
        return self.starting_at(0)

    def starting_at(self, step: int) -> Iterator[Batch]:
        """Yield the batches from `step` on, as a resumed loop needs them."""
        feed, train = self._data.feed(), self.settings.train
        with closing(feed.starting_at(step)) as parcels:
            for number in range(step, train.steps) if train.steps else itertools.count(step):
                yield _finished(*next(parcels), train.seed, number, self._experiment, feed.repeats)

    def initial_variables(self) -> Variables:
        """Draw the model's first variables: "params", "batch_stats" and, for KPConv, "constants"."""
        return self._experiment.initial_variables()

    def as_run(self, variables: Variables) -> Run:
        """Join trained `variables` with the settings, to give a model for `evaluate`, `predict` and `export`."""
        variables = {"batch_stats": {}, **variables}
        if not self._experiment.fits(variables):
            raise InputError("the variables must have the same names and shapes as those of initial_variables()")
        seen = profile(self._data.training, self._experiment.pipeline)
        return Run(Path("(in memory)"), self._experiment, variables, self.settings.train.steps or 0, seen)


@functools.partial(jax.jit, static_argnames=("layout", "experiment", "turn"))
def _finished(buffers: tuple, layout: Layout, seed: int, step: int, experiment: Experiment, turn: bool) -> Batch:
    return augmented(Parcel(buffers, layout).unpacked(), step_keys(seed, step), experiment.pipeline, turn)


def batches(
    data: Data,
    config: Config = None,
    *,
    classes: Classes = None,
    backbone: BackboneLike = None,
    features: Mapping[str, Feature] | None = None,
    augmentations: Mapping[str, Augmentation] | None = None,
    overrides: Mapping[str, Any] | None = None,
    columns: Columns = None,
    up: str | None = None,
    units: str | None = None,
) -> Batches:
    """Prepare labelled clouds, and return their augmented, padded training batches.

    Args:
        data, config, classes, backbone, features, augmentations, overrides, columns, up, units: As for `train`.

    Returns:
        An iterable of `Batch`es of one fixed shape, which also offers the model that fits them.

    Example:
        batches = pb_jax.batches("tiles/train", overrides={"train.steps": 500})
        variables = batches.initial_variables()
        for batch in batches:
            variables = my_step(variables, batch)
        print(pb_jax.evaluate(batches.as_run(variables), "tiles/val")["miou"])
    """
    setup_jax()
    own = Inputs.of(data, ReadOptions(columns, up, units))
    changes = {**(overrides or {}), **({"data.classes": class_table(classes)} if classes else {})}
    plan = plan_run(config, changes, custom_parts(backbone, features, None, augmentations), own.prepared)
    with ExitStack() as stack:
        result = Batches(TrainingData.of(plan, own, Inputs([], []), stack.enter_context(inputs.scratch_folder())))
        weakref.finalize(result, stack.pop_all().close)  # the scenes of arrays lie in the scratch folder
    return result
