"""From settings to a model and its first weights."""

import math
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from pb_jax.config import Settings, given, per_level
from pb_jax.data.batch import Batch, pack
from pb_jax.data.calibrate import default_r
from pb_jax.data.features import feature_count
from pb_jax.data.pyramid import connected_levels
from pb_jax.models.backbone import Backbone
from pb_jax.models.backbones.kpconv import KPConv
from pb_jax.models.backbones.minkunet import MinkUNet
from pb_jax.models.backbones.pointnet2 import PointNet2
from pb_jax.models.backbones.transformer import PointTransformer
from pb_jax.models.layers import leaky_relu
from pb_jax.models.retro import RetroFPN
from pb_jax.models.streams import PushTheBoundary

Variables = dict[str, Any]  # "params", "batch_stats" and, for KPConv, "constants"


def _backbone(settings: Settings) -> Backbone:
    model = settings.model
    blocks, memory = per_level(model.blocks, model.levels - 1), (model.precision, model.remat)
    match model.backbone:
        case "kpconv" | "kpconv_deform":
            return KPConv(
                given(settings.data.grid),
                model.width,
                blocks,
                model.backbone == "kpconv_deform",
                *memory,
                model.point_stem,
            )
        case "pointnet2":
            return PointNet2(model.width, model.levels, *memory)
        case "point_transformer" | "ptv2":
            options = model.decoder_blocks, model.drop_path, model.block_relu
            return PointTransformer(2 if model.backbone == "ptv2" else 1, blocks, model.width, *options, *memory)
        case "minkunet":
            return MinkUNet(blocks, model.width, model.decoder_blocks, model.decoder_widths, *memory)


def build_model(settings: Settings) -> PushTheBoundary:
    model, retro, classes = settings.model, settings.retro, len(given(settings.data.classes))
    activation = leaky_relu if model.backbone.startswith("kpconv") else nn.relu
    return PushTheBoundary(
        _backbone(settings),
        classes,
        model.r or default_r(given(settings.data.grid)),
        model.alpha,
        model.k,
        model.boundary,
        model.direction,
        model.guided,
        model.upsampling == "nearest",
        model.normalize_directions,
        RetroFPN(classes, retro.width, retro.heads, retro.head_norm, activation) if model.retro else None,
        max(model.width // 2, 8) if model.light_streams else None,
    )


def _one_point_batch(settings: Settings) -> Batch:
    """No weight's shape depends on capacities or table widths, so the least batch serves to make them."""
    ones = (1,) * settings.model.levels
    settings = settings.updated({"batch.neighbors": ones})
    levels = connected_levels([np.zeros((1, 3), np.float32)] * len(ones), settings)
    return pack([[Batch(levels, np.zeros((1, feature_count(given(settings.data.features))), np.float32))]], ones)


def initial_variables(settings: Settings) -> Variables:
    """The pass is only traced, and the weights are drawn as it goes, so that next to nothing is compiled."""
    variables: Variables = {}
    model = build_model(settings.updated({"model.remat": False}))  # which would trace the drawing too

    def trace(batch: Batch) -> None:
        with jax.ensure_compile_time_eval():
            variables.update(model.init(jax.random.key(settings.train.seed), batch, train=True))

    jax.eval_shape(trace, _one_point_batch(settings))
    return jax.device_put(variables)


def count_parameters(settings: Settings) -> int:
    """Trainable parameters, without making any."""
    shapes = jax.eval_shape(build_model(settings).init, jax.random.key(0), _one_point_batch(settings))
    return sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(shapes["params"]))
