"""Linen modules. Arrays have a leading pack axis, as in `Batch`."""

from pb_jax.models.backbone import Backbone, Interpolation
from pb_jax.models.backbones.kpconv import KPConv
from pb_jax.models.backbones.minkunet import MinkUNet
from pb_jax.models.backbones.pointnet2 import PointNet2
from pb_jax.models.backbones.transformer import PointTransformer
from pb_jax.models.build import build_model
from pb_jax.models.retro import RetroFPN
from pb_jax.models.streams import Outputs, PushTheBoundary

__all__ = [
    "Backbone",
    "Interpolation",
    "KPConv",
    "MinkUNet",
    "Outputs",
    "PointNet2",
    "PointTransformer",
    "PushTheBoundary",
    "RetroFPN",
    "build_model",
]
