"""Operations on points and their neighbours, in pure JAX on plain arrays.

`pb_jax.shapes` names the axes. A table entry equal to the number of source points means "no neighbour". Functions
that take a table work on one pack, and `per_pack` or `jax.vmap` adds the pack axis.

The examples assume `import numpy as np` and `from pb_jax import ops`.
"""

from pb_jax.ops.attention import attend, for_each_neighbor, group_sums, neighbor_mean, neighbor_softmax
from pb_jax.ops.convolution import deformation_penalty, kernel_influences, kernel_point_conv, kernel_points
from pb_jax.ops.fusion import per_pack
from pb_jax.ops.gather import (
    cell_max,
    crop_means,
    edge_max,
    gather,
    max_pool,
    neighbor_max,
    neighbor_offsets,
    weighted_sum,
)
from pb_jax.ops.masked import masked_mean, masked_normalize, rms_normalize, safe_norm, unit
from pb_jax.ops.moments import neighborhood_moments
from pb_jax.ops.propagation import (
    guided_propagation,
    guided_weights,
    inverse_distance_weights,
    inverse_square_weights,
    standard_weights,
)
from pb_jax.ops.sparse import strided_conv, submanifold_conv

__all__ = [
    "attend",
    "cell_max",
    "crop_means",
    "deformation_penalty",
    "edge_max",
    "for_each_neighbor",
    "gather",
    "group_sums",
    "guided_propagation",
    "guided_weights",
    "inverse_distance_weights",
    "inverse_square_weights",
    "kernel_influences",
    "kernel_point_conv",
    "kernel_points",
    "masked_mean",
    "masked_normalize",
    "max_pool",
    "neighbor_max",
    "neighbor_mean",
    "neighbor_offsets",
    "neighbor_softmax",
    "neighborhood_moments",
    "per_pack",
    "rms_normalize",
    "safe_norm",
    "standard_weights",
    "strided_conv",
    "submanifold_conv",
    "unit",
    "weighted_sum",
]
