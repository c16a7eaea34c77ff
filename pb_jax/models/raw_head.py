"""The step from cells to raw points: the boundary and direction streams, and guided propagation."""

from functools import partial
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from pb_jax import ops
from pb_jax.data.batch import RawPoints
from pb_jax.models.grouping import Neighbors
from pb_jax.models.layers import Dense
from pb_jax.models.outputs import Outputs, boundary_probability
from pb_jax.models.vector_head import PAIR_WIDTH, VectorHead
from pb_jax.shapes import Array

_WIDTH = 32
_HEIGHT_GAIN = (4.0, 4.0, 8.0)  # for a point's place in its cell, where height tells most


class Cells(NamedTuple):
    """What raw points read of the cells. Prediction keeps it on the device between the two passes."""

    points: Array  # [B, N, 3] metres
    values: Array  # [B, N, C] the features that are propagated
    keys: Array  # [B, N, PAIR_WIDTH] what the streams compare


class RawHead(nn.Module):
    """Classifies each raw point from the cells around it, which it weighs by where the nearest boundary lies."""

    classes: int
    grid: float  # metres
    r: float  # metres
    alpha: float = 1.0
    boundary: bool = True
    direction: bool = True
    guided: bool = True  # off: the cells are weighed by their distance alone
    vector: bool = True  # off: a linear direction head
    normalize_directions: bool = True

    def setup(self) -> None:
        self.values, self.keys = Dense(_WIDTH, use_bias=False), Dense(PAIR_WIDTH)
        self.inputs, self.own_keys = Dense(PAIR_WIDTH, use_bias=False), Dense(PAIR_WIDTH, 0.1, use_bias=False)
        self.pairs = VectorHead(self.grid, self.direction and self.vector)
        self.boundary_hidden, self.boundary_output = Dense(PAIR_WIDTH, 2.0), Dense(2, 0.1)
        self.direction_hidden, self.direction_output = Dense(_WIDTH, 2.0), Dense(3, 0.1)
        self.own, self.output = Dense(_WIDTH), Dense(self.classes)

    def cells(self, points: Array, features: Array, inputs: Array) -> Cells:
        """Prepare the cells, from the decoder's `features` and the network's `inputs` on level 0."""
        features = features.astype(inputs.dtype)
        keys = self.keys(features) + self.inputs(inputs) if self.boundary or self.direction else features[..., :0]
        return Cells(points, self.values(features), keys)

    def __call__(self, cells: Cells, raw: RawPoints, guides: tuple[Array, Array] | None = None) -> Outputs:
        offsets, valid = ops.per_pack(ops.neighbor_offsets, raw.points, cells.points, raw.up)
        around = Neighbors(raw.up, offsets, valid, raw.mask)
        own = jnp.concatenate(
            [raw.features, offsets[:, :, 0] * jnp.array([[_HEIGHT_GAIN]], offsets.dtype) / self.grid], -1
        )
        boundary, direction = (
            self._streams(cells, raw, own, around) if self.boundary or self.direction else (None, None)
        )
        if not self.guided:
            guides = jnp.zeros_like(own[..., 0]), jnp.zeros_like(raw.points)
        weigh = partial(ops.guided_weights, radius=self.r, alpha=self.alpha, normalize=self.normalize_directions)
        weights = ops.per_pack(weigh, offsets, valid, *(guides or (boundary_probability(boundary), direction)))
        features = nn.relu(ops.per_pack(ops.weighted_sum, cells.values, raw.up, weights) + self.own(own))
        parts = self.output(features), boundary, direction, (), features
        return Outputs(*jax.tree.map(lambda part: jnp.where(raw.mask[..., None], part, 0), parts))

    def _streams(self, cells: Cells, raw: RawPoints, own: Array, around: Neighbors) -> tuple[Array, Array]:
        # The same layer embeds a point's inputs and a cell's, so a pair starts out as their difference.
        parent = ops.per_pack(ops.gather, cells.values, raw.up[..., 0])
        both = jnp.concatenate([parent, own], -1)
        direction, summary = self.pairs(self.inputs(raw.features) + self.own_keys(both), cells.keys, around)
        both = jnp.concatenate([both, summary], -1)
        if self.direction and not self.vector:
            direction = self.direction_output(nn.relu(self.direction_hidden(both)))
        boundary = self.boundary_output(nn.relu(self.boundary_hidden(both))) if self.boundary else None
        return boundary, direction
