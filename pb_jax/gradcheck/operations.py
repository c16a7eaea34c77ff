"""Each differentiable op, custom backward rule and loss, as a function and small padded inputs."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np

from pb_jax import ops
from pb_jax.geometry.voxels import offset_neighbors
from pb_jax.training import losses

Case = tuple[Callable[..., Any], dict[str, Any]]
_N, _M, _K, _C = 24, 16, 5, 3


def cases() -> dict[str, Case]:
    """By name: a function, and the keyword arguments to differentiate it by."""
    rng = np.random.default_rng(0)

    def normal(*shape: int) -> Any:
        return rng.standard_normal(shape)

    table = np.array([rng.permutation(_M)[:_K] for _ in range(_N)])
    table[::3, -2:] = table[-1] = _M  # some neighbours missing, and a padded row
    valid, mask, labels = jnp.array(table < _M), jnp.arange(_N) < _N - 4, jnp.array(rng.integers(-1, _C, _N))
    values, offsets, directions = normal(_M, _C), normal(_N, _K, 3), normal(_N, 3)
    kernel, boundary = ops.kernel_points(1.6), rng.random(_N)
    deformed, voxels = (
        kernel[None] + 0.5 * normal(_N, 15, 3),
        offset_neighbors(rng.permutation(np.argwhere(np.ones((3, 3, 3))))[:_M], 3),
    )
    return {
        "gather": (lambda values: ops.gather(values, table), {"values": values}),
        "neighbor_offsets": (
            lambda queries, sources: ops.neighbor_offsets(queries, sources, table),
            {"queries": normal(_N, 3), "sources": normal(_M, 3)},
        ),
        "weighted_sum (custom rule)": (
            lambda values, weights: ops.weighted_sum(values, table, weights),
            {"values": values, "weights": normal(_N, _K)},
        ),
        "max_pool (custom rule)": (lambda values: ops.max_pool(values, table), {"values": values}),
        "neighbor_max (custom rule)": (ops.neighbor_max, {"values": normal(_N, _K, _C)}),
        "masked_normalize (custom rule)": (
            lambda x, scale, bias: ops.masked_normalize(x, mask, scale, bias)[0],
            {"x": normal(_N, _C), "scale": normal(_C), "bias": normal(_C)},
        ),
        "masked_mean": (lambda values: ops.masked_mean(values, mask), {"values": normal(_N)}),
        "safe_norm": (ops.safe_norm, {"vectors": directions}),
        "unit": (ops.unit, {"vectors": directions}),
        "kernel_influences": (
            lambda offsets, kernel: ops.kernel_influences(offsets, valid, kernel, 1.2),
            {"offsets": offsets, "kernel": kernel},
        ),
        "kernel_point_conv (custom rule)": (
            lambda features, influences, weights: ops.kernel_point_conv(features, table, influences, weights),
            {"features": values, "influences": rng.random((_N, 15, _K)), "weights": normal(15, _C, 4)},
        ),
        "deformation_penalty": (
            lambda offsets, kernel: ops.deformation_penalty(offsets, valid, kernel, 1.2, deformed),
            {"offsets": offsets, "kernel": deformed},
        ),
        "submanifold_conv (custom rule)": (
            lambda features, weights: ops.submanifold_conv(features, voxels, weights),
            {"features": values, "weights": normal(27, _C, 4)},
        ),
        "strided_conv": (
            lambda features, weights: ops.strided_conv(features, table, weights),
            {"features": values, "weights": normal(_K, _C, 4)},
        ),
        "for_each_neighbor (custom rule)": (lambda x: ops.for_each_neighbor(x, _K), {"x": values}),
        "attention (custom rules)": (
            lambda scores, values: ops.attend(ops.neighbor_softmax(ops.group_sums(scores, 2), valid), values),
            {"scores": normal(_N, _K, 4), "values": normal(_N, _K, 6)},
        ),
        "cell_max": (lambda values: ops.cell_max(values, table[:, -1], _M), {"values": 0.1 + rng.random((_N, _C))}),
        "crop_means": (lambda values: ops.crop_means(values, labels + 1, mask), {"values": normal(_N, _C)}),
        "inverse_distance_weights": (
            lambda offsets: ops.inverse_distance_weights(offsets, valid),
            {"offsets": offsets},
        ),
        "standard_weights": (lambda offsets: ops.standard_weights(offsets, valid, 1.5), {"offsets": offsets}),
        "inverse_square_weights": (lambda offsets: ops.inverse_square_weights(offsets, valid), {"offsets": offsets}),
        "guided_weights": (
            lambda offsets, boundary, directions: ops.guided_weights(offsets, valid, boundary, directions, 1.0),
            {"offsets": offsets, "boundary": boundary, "directions": directions},
        ),
        "guided_propagation": (
            lambda **arrays: ops.guided_propagation(table=table, radius=1.0, **arrays),
            {
                "coarse_features": values,
                "coarse_points": normal(_M, 3),
                "fine_points": normal(_N, 3),
                "boundary": boundary,
                "directions": directions,
            },
        ),
        "semantic_loss": (
            lambda logits: losses.semantic_loss(logits, labels, mask, (1, 2, 3)),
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
