"""Push-the-Boundary: boundary, direction and semantic streams on any backbone."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from pb_jax import ops
from pb_jax.data.batch import Batch, table_targets
from pb_jax.models.backbone import Backbone, Interpolation


class Outputs(NamedTuple):
    """At level 0, and zero on padding. A stream that is switched off is `None`."""

    semantic: Array  # [B, N, classes] logits
    boundary: Array | None  # [B, N, 2] logits: inner, boundary
    direction: Array | None  # [B, N, 3], not normalised


def boundary_probability(logits: Array) -> Array:
    return jax.nn.sigmoid(logits[..., 1] - logits[..., 0])


def clear_padding(batch: Batch) -> Batch:
    """Zeros and "no neighbour" on every padded row, whatever was there. Layers may then rely on it."""
    levels = []
    for number, level in enumerate(batch.levels):
        real = level.mask[..., None]
        tables = {
            name: jnp.where(real, table, batch.levels[into].mask.shape[1])
            for name, into in table_targets(number).items()
            if (table := getattr(level, name)) is not None
        }
        levels.append(level._replace(points=jnp.where(real, level.points, 0), **tables))
    return batch._replace(levels=tuple(levels), features=jnp.where(levels[0].mask[..., None], batch.features, 0))


class PushTheBoundary(nn.Module):
    """One encoder and up to three decoders. The first two guide the third's upsampling."""

    backbone: Backbone
    classes: int
    r: float  # metres at level 0, doubling with each level
    alpha: float = 1.0
    k: int = 8
    boundary: bool = True
    direction: bool = True
    guided_levels: tuple[int, ...] = (0,)  # the fine levels that guided propagation fills
    nearest: bool = False  # copy from the nearest coarse point in place of standard propagation
    normalize_directions: bool = True

    @nn.compact
    def __call__(self, batch: Batch, train: bool = False) -> Outputs:
        levels, features, _ = clear_padding(batch)
        mask = levels[0].mask
        skips = self.backbone.encoder("encoder")(features, levels, train)

        def stream(name: str, outputs: int, interpolations: list[Interpolation]) -> Array:
            decoded = self.backbone.decoder(f"{name}_decoder")(skips, interpolations, levels, train)
            answer = self.backbone.head(outputs, f"{name}_head")(decoded[0], mask, train)
            return jnp.where(mask[..., None], answer, 0).astype(features.dtype)

        geometry, standard = [], []
        for number, level in enumerate(levels[:-1]):
            offsets, valid = ops.per_pack(ops.neighbor_offsets, level.points, levels[number + 1].points, level.up)
            geometry.append((offsets[:, :, : self.k], valid[:, :, : self.k]))
            if self.nearest:
                weights = valid[:, :, :1].astype(offsets.dtype)
            else:
                weights = self.backbone.standard_weights(offsets, valid, number)
            standard.append(Interpolation(level.up[:, :, : weights.shape[2]], weights))

        boundary = stream("boundary", 2, standard) if self.boundary else None
        direction = stream("direction", 3, standard) if self.direction else None
        guided = list(standard)
        for number in self.guided_levels:
            if boundary is None or direction is None:
                raise ValueError("guided propagation needs the boundary and the direction stream")
            guides = boundary_probability(boundary), direction
            if number > 0:
                guides = jax.tree.map(
                    lambda guide, n=number: ops.per_pack(ops.gather, guide, levels[n].anchor[..., 0]), guides
                )
            weights = jax.vmap(ops.guided_weights, in_axes=(0, 0, 0, 0, None, None, None))(
                *geometry[number], *guides, self.r * 2**number, self.alpha, self.normalize_directions
            )
            guided[number] = Interpolation(levels[number].up[:, :, : self.k], weights)
        return Outputs(stream("semantic", self.classes, guided), boundary, direction)
