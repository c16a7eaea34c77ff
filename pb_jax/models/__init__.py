"""Linen modules. Arrays have a leading pack axis, as in `Batch`."""

from pb_jax.models.backbone import Backbone, Interpolation
from pb_jax.models.build import build_model
from pb_jax.models.kpconv import KPConv
from pb_jax.models.pointnet2 import PointNet2
from pb_jax.models.streams import Outputs, PushTheBoundary

__all__ = ["Backbone", "Interpolation", "KPConv", "Outputs", "PointNet2", "PushTheBoundary", "build_model"]
