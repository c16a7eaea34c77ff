"""Turns the network's outputs into the arrays that prediction collects."""

from collections.abc import Collection, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from pb_jax import ops
from pb_jax.data.batch import Level
from pb_jax.models.outputs import Outputs, boundary_probability

Answer = dict[str, Any]  # arrays under the names that `CellPrediction` gives them


def answer_of(outputs: Outputs, levels: Sequence[Level], wanted: Collection[str]) -> Answer:
    """Return class probabilities [B, N, classes], and those of the other arrays [B, N, C] that are `wanted`.

    They are "streams", "features", and "coarse" for the probabilities of Retro-FPN's coarser `levels`, side by side.
    """
    answer, coarse, nearest = {"probabilities": jax.nn.softmax(outputs.semantic)}, [], None
    for finer, logits in zip(levels, outputs.coarse if "coarse" in wanted else (), strict=False):
        step = finer.sources[..., 0]
        nearest = step if nearest is None else ops.per_pack(ops.gather, step, nearest)
        coarse.append(ops.per_pack(ops.gather, jax.nn.softmax(logits), nearest))
    if coarse:
        answer["coarse"] = jnp.concatenate(coarse, -1)
    if outputs.boundary is not None and "streams" in wanted:
        answer["boundary"] = boundary_probability(outputs.boundary)[..., None]
    if outputs.direction is not None and "streams" in wanted:
        answer["direction"] = ops.unit(outputs.direction)
    return answer | ({"features": outputs.features} if "features" in wanted else {})
