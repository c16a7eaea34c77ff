"""From settings to a model and its first weights."""

import math
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from pb_jax.config import Settings, given
from pb_jax.data.batch import Batch, pack
from pb_jax.data.calibrate import default_r
from pb_jax.data.features import feature_count
from pb_jax.data.pyramid import connected_levels
from pb_jax.models.backbone import Backbone
from pb_jax.models.kpconv import KPConv
from pb_jax.models.pointnet2 import PointNet2
from pb_jax.models.streams import PushTheBoundary

Variables = dict[str, Any]  # "params", "batch_stats" and, for KPConv, "constants"


def build_model(settings: Settings) -> PushTheBoundary:
    model, grid = settings.model, given(settings.data.grid)
    backbone: Backbone
    if model.backbone == "pointnet2":
        backbone = PointNet2(model.width, model.levels, model.precision, model.remat)
    else:
        backbone = KPConv(grid, model.width, model.blocks, model.precision, model.remat)
    return PushTheBoundary(
        backbone,
        len(given(settings.data.classes)),
        model.r or default_r(grid),
        model.alpha,
        model.k,
        model.boundary,
        model.direction,
        model.guided_levels,
        model.upsampling == "nearest",
        model.normalize_directions,
    )


def _one_point_batch(settings: Settings) -> Batch:
    """No weight's shape depends on capacities or table widths, so the least batch serves to make them."""
    ones = (1,) * settings.model.levels
    settings = settings.updated({"batch.neighbors": ones})
    levels = connected_levels([np.zeros((1, 3), np.float32)] * len(ones), settings, anchors=True)
    return pack([[Batch(levels, np.zeros((1, feature_count(given(settings.data.features))), np.float32))]], ones)


def initial_variables(model: nn.Module, settings: Settings) -> Variables:
    """The pass is only traced, and the weights are drawn as it goes, so that next to nothing is compiled."""
    variables: Variables = {}

    def trace(batch: Batch) -> None:
        with jax.ensure_compile_time_eval():
            variables.update(model.init(jax.random.key(settings.train.seed), batch, train=True))

    jax.eval_shape(trace, _one_point_batch(settings))
    return jax.device_put(variables)


def count_parameters(settings: Settings) -> int:
    """Trainable parameters, without making any."""
    shapes = jax.eval_shape(build_model(settings).init, jax.random.key(0), _one_point_batch(settings))
    return sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(shapes["params"]))
