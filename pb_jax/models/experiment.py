"""Settings and the user's own parts, put together into a data pipeline and a network."""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from pb_jax.airborne import presets
from pb_jax.config import Settings
from pb_jax.data.batch import Batch, RawPoints, pack
from pb_jax.data.features import Feature
from pb_jax.data.pipeline import Augmentation, Pipeline
from pb_jax.data.pyramid import connected_levels
from pb_jax.models import choice
from pb_jax.models.backbone import Backbone
from pb_jax.models.backbones import builtin_backbones
from pb_jax.models.outputs import Outputs
from pb_jax.models.raw_head import RawHead
from pb_jax.models.retro import RetroFPN
from pb_jax.models.streams import OnRawPoints, PushTheBoundary

Variables = dict[str, Any]  # Flax's collections: "params", "batch_stats" and, for KPConv, "constants"
LossTerm = Callable[[Outputs, Batch], jax.Array]


@dataclass(frozen=True, eq=False)
class Custom:
    """The parts of an experiment that are the user's own code. A run stores their names, and never the code.

    No two compare equal, so that a function that was edited between two runs never meets a stale compiled step.
    """

    backbone: choice.Choice | None = None
    features: tuple[tuple[str, Feature], ...] = ()
    losses: tuple[tuple[str, LossTerm], ...] = ()
    augmentations: tuple[tuple[str, Augmentation], ...] = ()

    def names(self) -> dict[str, list[str]]:
        """Return the names of the features, losses and augmentations, by the argument that gave them."""
        parts = {"features": self.features, "losses": self.losses, "augmentations": self.augmentations}
        return {kind: sorted(name for name, _ in own) for kind, own in parts.items() if own}


NO_CUSTOM = Custom()


@dataclass(frozen=True)
class Experiment:
    """All that defines a model, but for its weights. Compiled steps are cached under it."""

    settings: Settings
    custom: Custom = NO_CUSTOM

    def updated(self, changes: Mapping[str, Any]) -> "Experiment":
        """Return a copy with other settings."""
        return replace(self, settings=self.settings.updated(changes))

    @functools.cached_property
    def backbone(self) -> Backbone:
        """The backbone, with its settings."""
        chosen = self.custom.backbone or builtin_backbones()[self.settings.model.backbone]
        return choice.configured(chosen, self.settings)

    @functools.cached_property
    def pipeline(self) -> Pipeline:
        """How scenes become batches."""
        settings = self.settings
        return Pipeline(
            settings,
            presets.feature_set(settings, self.custom.features),
            self.backbone.recipe(settings.data.grid, settings.model.levels, settings.model.k),
            (presets.landscape(settings), *(function for _, function in self.custom.augmentations)),
        )

    @functools.cached_property
    def model(self) -> PushTheBoundary | OnRawPoints:
        """The network, as a Flax module."""
        model, retro, data = self.settings.model, self.settings.retro, self.settings.data
        refiner = RetroFPN(len(data.classes), retro.width, retro.heads, retro.head_norm, type(self.backbone).activation)
        network = PushTheBoundary(
            self.backbone,
            len(data.classes),
            model.r,
            model.alpha,
            model.k,
            model.boundary,
            model.direction,
            model.guided,
            model.upsampling == "nearest",
            model.normalize_directions,
            refiner if model.retro else None,
            max(getattr(self.backbone, "width", 32) // 2, 8) if model.light_streams else None,
            model.direction_head == "vector",
        )
        if not model.raw_points:
            return network
        switches = model.boundary, model.direction, bool(model.guided), network.vector_directions
        head = RawHead(len(data.classes), data.grid, model.r, model.alpha, *switches, model.normalize_directions)
        return OnRawPoints(network.clone(boundary=False, direction=False, guided_levels=()), head)

    def _example(self) -> Batch:
        """No weight's shape depends on capacities, so a batch of one point serves to make them."""
        ones = (1,) * self.settings.model.levels
        pipeline = self.updated({"batch.neighbors": self.settings.batch.neighbors or ones}).pipeline
        levels = connected_levels([np.zeros((1, 3), np.float32)] * len(ones), pipeline)
        finest, features = levels[0], np.zeros((1, pipeline.features.width), np.float32)
        raw = RawPoints(finest.points, finest.mask, finest.crop, finest.nearest, features)
        return pack([[Batch(levels, features, None, raw if self.settings.model.raw_points else None)]], ones, 1)

    def initial_variables(self) -> Variables:
        """Draw the first weights from `train.seed`. The pass is only traced, so next to nothing is compiled."""
        variables: Variables = {"batch_stats": {}}
        model = self.updated({"model.remat": False}).model  # which would trace the drawing too

        def trace(batch: Batch) -> None:
            with jax.ensure_compile_time_eval():
                variables.update(model.init(jax.random.key(self.settings.train.seed), batch, train=True))

        jax.eval_shape(trace, self._example())
        return jax.device_put(variables)

    def variable_shapes(self) -> Variables:
        """Return the shape and type of each variable, without making any."""
        return dict(jax.eval_shape(functools.partial(self.model.init, train=True), jax.random.key(0), self._example()))

    def fits(self, variables: Variables) -> bool:
        """Return whether `variables` have the names and shapes of this network's."""
        ours, theirs = (jax.tree.leaves_with_path(own) for own in (self.variable_shapes(), variables))
        return [(path, leaf.shape) for path, leaf in ours] == [(path, leaf.shape) for path, leaf in theirs]

    def count_parameters(self) -> int:
        """Count the trainable parameters."""
        return sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(self.variable_shapes()["params"]))
