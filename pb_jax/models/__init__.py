"""Flax modules, and the base class of backbones. Arrays have a leading pack axis, as in `Batch`."""

from pb_jax.models.backbone import Backbone, Interpolation
from pb_jax.models.backbones.edgemax import EdgeMax
from pb_jax.models.backbones.kpconv import DeformableKPConv, KPConv
from pb_jax.models.backbones.minkunet import MinkUNet
from pb_jax.models.backbones.pointnet2 import PointNet2
from pb_jax.models.backbones.transformer import PointTransformer, PointTransformerV2
from pb_jax.models.grouping import Neighbors
from pb_jax.models.layers import MaskedBatchNorm
from pb_jax.models.outputs import Outputs
from pb_jax.models.retro import RetroFPN
from pb_jax.models.streams import PushTheBoundary

__all__ = [
    "Backbone",
    "DeformableKPConv",
    "EdgeMax",
    "Interpolation",
    "KPConv",
    "MaskedBatchNorm",
    "MinkUNet",
    "Neighbors",
    "Outputs",
    "PointNet2",
    "PointTransformer",
    "PointTransformerV2",
    "PushTheBoundary",
    "RetroFPN",
]
