"""What the network returns."""

from typing import NamedTuple

import jax
from jaxtyping import Float

from pb_jax.shapes import Array, PackFeatures


class Outputs(NamedTuple):
    """What the network says of each point of level 0 or, if the batch has raw points, of those.

    It is zero on padding, and `None` for a stream that is off.
    """

    semantic: Float[Array, "packs points classes"]  # logits
    boundary: Float[Array, "packs points 2"] | None  # logits: inner, boundary
    direction: Float[Array, "packs points 3"] | None  # not normalised
    coarse: tuple[Array, ...] = ()  # Retro-FPN's logits [B, N, classes] on levels 1 and up
    features: PackFeatures | None = None  # from which the classes are told
    cells: Float[Array, "packs cells classes"] | None = None  # with raw points: the logits of level 0


def boundary_probability(logits: Float[Array, "*points 2"]) -> Float[Array, "*points"]:
    """Turn the boundary stream's `logits` [..., 2] into the probability [...] of lying on a boundary."""
    return jax.nn.sigmoid(logits[..., 1] - logits[..., 0])
