"""Push-the-Boundary: boundary, direction and semantic streams on any backbone."""

from collections.abc import Sequence
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from pb_jax import ops
from pb_jax.data.batch import Batch, Level, RawPoints, table_targets
from pb_jax.errors import InputError
from pb_jax.models.backbone import Backbone, Decoder, Interpolation
from pb_jax.models.grouping import Neighbors
from pb_jax.models.layers import Dense
from pb_jax.models.outputs import Outputs, boundary_probability
from pb_jax.models.raw_head import Cells, RawHead
from pb_jax.models.retro import RetroFPN
from pb_jax.models.vector_head import PAIR_WIDTH, VectorHead
from pb_jax.shapes import Array, LevelFeatures, PackFeatures


def clear_padding(batch: Batch) -> Batch:
    """Write zeros and "no neighbour" into every padded row, so that layers can rely on them."""
    levels = []
    for number, level in enumerate(batch.levels):
        real = level.mask[..., None]
        tables = {
            name: jnp.where(real, table, batch.levels[into].mask.shape[1])
            for name, into in table_targets(number).items()
            if (table := getattr(level, name)) is not None
        }
        if level.octant is not None:
            tables["octant"] = jnp.where(level.mask, level.octant, 0)
        levels.append(level._replace(points=jnp.where(real, level.points, 0), **tables))
    if raw := batch.raw:
        real, cells = raw.mask[..., None], levels[0].mask.shape[1]
        points, features = jnp.where(real, raw.points, 0), jnp.where(real, raw.features, 0)
        raw = raw._replace(points=points, up=jnp.where(real, raw.up, cells), features=features)
    return Batch(tuple(levels), jnp.where(levels[0].mask[..., None], batch.features, 0), batch.targets, raw)


class _CellDirections(nn.Module):
    length: float

    @nn.compact
    def __call__(self, x: PackFeatures, level: Level) -> Float[Array, "packs points 3"]:
        keys = Dense(PAIR_WIDTH, name="keys")(x)
        return VectorHead(self.length, name="pairs")(keys, keys, Neighbors.of(level, level, level.nearest))[0]


class PushTheBoundary(nn.Module):
    """A backbone with the boundary and direction streams, which guide the upsampling of the semantic one.

    Example:
        model = PushTheBoundary(Mine(), classes=4, r=0.5)
        variables = model.init(jax.random.key(0), batch)
        outputs = model.apply(variables, batch)
    """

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
    retro: RetroFPN | None = None  # takes the place of the semantic head
    light_width: int | None = None  # if given, the boundary and direction heads share one decoder of this width
    vector_directions: bool = False  # a `VectorHead`, which reads level 0's table `nearest`, in place of a linear one

    @nn.compact
    def __call__(self, batch: Batch, train: bool = False, guides: tuple[Array, Array] | None = None) -> Outputs:
        """Run the network. Known `guides`, a boundary probability [B, N] and directions [B, N, 3], replace its own."""
        levels, features = clear_padding(batch)[:2]
        skips = self.backbone.encoder("encoder")(features, levels, train)
        if [np.shape(skip)[:2] for skip in skips] != [level.mask.shape for level in levels]:
            expected = ", ".join(f"[{packs}, {points}, C]" for packs, points in (level.mask.shape for level in levels))
            found = [list(np.shape(skip)) for skip in skips]
            raise InputError(f"the encoder must return a list with features for each level, {expected}, not {found}")
        standard = [self.backbone.interpolation(levels, number) for number in range(len(levels) - 1)]
        if self.nearest:
            standard = [Interpolation.copying(one.table) for one in standard]

        def cleared(answer: Array, level: Level) -> Array:
            return jnp.where(level.refined[..., None], answer, 0).astype(features.dtype)

        def decoded(name: str, interpolations: list[Interpolation]) -> LevelFeatures:
            return self.backbone.decoder(f"{name}_decoder")(skips, interpolations, levels, train)

        def stream(name: str, outputs: int, finest: Array) -> Array:
            return cleared(self.backbone.head(outputs, f"{name}_head")(finest, levels[0].mask, train), levels[0])

        shared = None
        if self.light_width and (self.boundary or self.direction):
            decoder = Decoder(
                [(self.light_width * 2**number,) for number in range(len(standard))], name="light_decoder"
            )
            shared = decoder(skips, standard, levels, train)
        boundary = stream("boundary", 2, (shared or decoded("boundary", standard))[0]) if self.boundary else None
        direction = None
        if self.direction and self.vector_directions:
            finest = (shared or decoded("direction", standard))[0]
            direction = cleared(_CellDirections(self.r / 2.5, name="direction_head")(finest, levels[0]), levels[0])
        elif self.direction:
            direction = stream("direction", 3, (shared or decoded("direction", standard))[0])
        guided = list(standard)
        for number in self.guided_levels:
            if boundary is None or direction is None:
                raise ValueError("guided propagation needs the boundary and the direction stream")
            guided[number] = self._guided(levels, number, *(guides or (boundary_probability(boundary), direction)))
        semantic = decoded("semantic", guided)
        described = cleared(semantic[0], levels[0])
        if self.retro is None:
            return Outputs(stream("semantic", self.classes, semantic[0]), boundary, direction, (), described)
        finest, *coarse = map(cleared, self.retro(semantic, levels, train), levels)
        return Outputs(finest, boundary, direction, tuple(coarse), described)

    def _guided(self, levels: Sequence[Level], number: int, *guides: Array) -> Interpolation:
        """`guides` are the boundary probability and the direction, on level 0."""
        if number > 0:
            guides = tuple(ops.per_pack(ops.gather, guide, levels[number].anchor[..., 0]) for guide in guides)
        weigh = jax.vmap(
            partial(
                ops.guided_weights, radius=self.r * 2**number, alpha=self.alpha, normalize=self.normalize_directions
            )
        )
        return Interpolation.weighted(levels, number, self.k, lambda *geometry: weigh(*geometry, *guides))


class OnRawPoints(nn.Module):
    """A network on coarse cells, whose features guided propagation carries on to the raw points."""

    network: PushTheBoundary  # without streams of its own
    head: RawHead

    def __call__(self, batch: Batch, train: bool = False, guides: tuple[Array, Array] | None = None) -> Outputs:
        """Label the batch's raw points. Known `guides` for those replace the network's own."""
        on_cells, cells = self.first_pass(batch, train)
        if (raw := clear_padding(batch).raw) is None:
            raise InputError("a model with model.raw_points needs a batch with raw points")
        outputs = self.head(cells, raw, guides)
        return outputs._replace(coarse=on_cells.coarse, cells=on_cells.semantic)

    def first_pass(self, batch: Batch, train: bool = False) -> tuple[Outputs, Cells]:
        """Label the cells alone, and return with that what `second_pass` needs of them."""
        outputs, (levels, inputs, *_) = self.network(batch, train), clear_padding(batch)
        return outputs, self.head.cells(levels[0].points, outputs.features, inputs)

    def second_pass(self, cells: Cells, raw: RawPoints) -> Outputs:
        """Label some raw points."""
        return self.head(cells, raw)
