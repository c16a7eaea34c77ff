"""Each differentiable op, custom backward rule and loss, as a function and small padded inputs."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np

from pb_jax import ops
from pb_jax.geometry.voxels import offset_neighbors
from pb_jax.training import losses

Case = tuple[Callable[..., Any], dict[str, Any]]
_N, _M, _K, _C = 24, 16, 5, 3


def _attention(scores: Any, values: Any, valid: Any) -> Any:
    return ops.attend(ops.neighbor_softmax(ops.group_sums(scores, 2), valid), values)


def _normalized(x: Any, mask: Any, scale: Any, bias: Any) -> Any:
    return ops.masked_normalize(x, mask, scale, bias)[0]  # the statistics carry no gradient, on purpose


def _case(function: Callable[..., Any], **arrays: Any) -> Case:
    return function, arrays


def cases() -> dict[str, Case]:
    """Return, by name, each function with its keyword arguments. It is differentiated by the floating ones."""
    rng = np.random.default_rng(0)

    def normal(*shape: int) -> Any:
        return rng.standard_normal(shape)

    table = np.array([rng.permutation(_M)[:_K] for _ in range(_N)])
    table[::3, -2:] = table[-1] = _M  # some neighbours missing, and a padded row
    valid, mask, labels = jnp.array(table < _M), jnp.arange(_N) < _N - 4, jnp.array(rng.integers(-1, _C, _N))
    values, offsets, directions = normal(_M, _C), normal(_N, _K, 3), normal(_N, 3)
    kernel, boundary = ops.kernel_points(1.6), rng.random(_N)
    deformed = kernel[None] + 0.5 * normal(_N, 15, 3)
    voxels = offset_neighbors(rng.permutation(np.argwhere(np.ones((3, 3, 3))))[:_M], 3)
    x, fine, coarse = normal(_N, _C), normal(_N, 3), normal(_M, 3)
    allowed = np.vstack([np.eye(_C, dtype=bool), np.arange(_C) > 0])
    around = {"offsets": offsets, "valid": valid}
    guides = {"boundary": boundary, "directions": directions, "radius": 1.0}
    return {
        "gather": _case(ops.gather, values=values, table=table),
        "neighbor_offsets": _case(ops.neighbor_offsets, queries=fine, sources=coarse, table=table),
        "weighted_sum (custom rule)": _case(ops.weighted_sum, values=values, table=table, weights=normal(_N, _K)),
        "max_pool (custom rule)": _case(ops.max_pool, values=values, table=table),
        "neighbor_max (custom rule)": _case(ops.neighbor_max, values=normal(_N, _K, _C)),
        "masked_normalize (custom rule)": _case(_normalized, x=x, mask=mask, scale=normal(_C), bias=normal(_C)),
        "neighbor_mean (custom rule)": _case(ops.neighbor_mean, values=normal(_N, _K, _C)),
        "neighborhood_moments": _case(
            ops.neighborhood_moments,
            points=coarse,
            table=np.argsort(np.linalg.norm(coarse[None] - coarse[:, None], axis=2))[:, :_K],
        ),
        "edge_max (custom rule)": _case(ops.edge_max, values=values, table=table),
        "rms_normalize (custom rule)": _case(ops.rms_normalize, x=x),
        "masked_mean": _case(ops.masked_mean, values=normal(_N), weights=mask),
        "safe_norm": _case(ops.safe_norm, vectors=directions),
        "unit": _case(ops.unit, vectors=directions),
        "kernel_influences": _case(ops.kernel_influences, **around, kernel=kernel, extent=1.2),
        "kernel_point_conv (custom rule)": _case(
            ops.kernel_point_conv,
            features=values,
            table=table,
            influences=rng.random((_N, 15, _K)),
            weights=normal(15, _C, 4),
        ),
        "deformation_penalty": _case(
            partial(ops.deformation_penalty, repelling=deformed), **around, kernel=deformed, extent=1.2
        ),
        "submanifold_conv (custom rule)": _case(
            ops.submanifold_conv, features=values, table=voxels, weights=normal(27, _C, 4)
        ),
        "strided_conv": _case(ops.strided_conv, features=values, table=table, weights=normal(_K, _C, 4)),
        "for_each_neighbor (custom rule)": _case(partial(ops.for_each_neighbor, count=_K), x=values),
        "attention (custom rules)": _case(_attention, scores=normal(_N, _K, 4), values=normal(_N, _K, 6), valid=valid),
        "cell_max": _case(partial(ops.cell_max, cells=_M), values=0.1 + rng.random((_N, _C)), cell=table[:, -1]),
        "crop_means": _case(ops.crop_means, values=x, crop=labels + 1, mask=mask),
        "inverse_distance_weights": _case(ops.inverse_distance_weights, **around),
        "standard_weights": _case(ops.standard_weights, **around, cutoff=1.5),
        "inverse_square_weights": _case(ops.inverse_square_weights, **around),
        "guided_weights": _case(ops.guided_weights, **around, **guides),
        "guided_propagation": _case(
            ops.guided_propagation,
            coarse_features=values,
            coarse_points=coarse,
            fine_points=fine,
            table=table,
            **guides,
        ),
        "semantic_loss": (
            lambda logits: losses.semantic_loss(logits, labels, mask, (1, 2, 3)),
            {"logits": normal(_N, _C)},
        ),
        "semantic_loss, partial labels": (
            lambda logits: losses.semantic_loss(logits, labels + 1, mask, (1, 2, 3), allowed),
            {"logits": normal(_N, _C)},
        ),
        "jaccard_loss": (lambda logits: losses.jaccard_loss(logits, labels, mask), {"logits": normal(_N, _C)}),
        "boundary_loss": (
            lambda logits: losses.boundary_loss(logits, jnp.array(boundary > 0.5), mask),
            {"logits": normal(_N, 2)},
        ),
        "direction_loss": (
            lambda directions: losses.direction_loss(directions, offsets[:, 0], mask),
            {"directions": directions},
        ),
    }
