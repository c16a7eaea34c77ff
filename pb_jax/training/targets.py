"""Boundary and direction targets from plain arrays, for use inside jit, vmap and grad."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pb_jax.data.batch import Targets
from pb_jax.geometry.boundaries import boundary_targets
from pb_jax.geometry.knn import KDTree


def make_targets(
    points: Array, labels: Array, mask: Array | None = None, neighbors: int = 4, zero_on_boundary: bool = False
) -> Targets:
    """Find the boundary points of one labelled cloud, and each point's direction from the nearest boundary.

    The search runs on the host, as a callback, and carries no gradient. For a fixed cloud, call this once.

    Args:
        points: Coordinates [N, 3].
        labels: Class indices [N], negative where a point is ignored.
        mask: False [N] on padding.
        neighbors: A point is on a boundary if one of this many nearest points, itself included, has another label.
        zero_on_boundary: Give boundary points the direction zero.

    Example:
        targets = jax.vmap(make_targets)(points, labels)  # for a batch of packs
    """
    mask = jnp.ones(len(labels), bool) if mask is None else mask

    def on_host(*arrays: Array) -> tuple[np.ndarray, ...]:
        all_points, all_labels, real = map(np.asarray, arrays)
        own = all_points[real].astype(np.float64)
        table = KDTree(own).query(own, neighbors)
        found = boundary_targets(own, all_labels[real], table, zero_on_boundary=zero_on_boundary)
        padded = tuple(np.zeros((len(real), *part.shape[1:]), part.dtype) for part in found)
        for whole, part in zip(padded, found, strict=True):
            whole[real] = part
        return padded

    flags, vectors = jax.ShapeDtypeStruct(labels.shape, bool), jax.ShapeDtypeStruct(points.shape, jnp.float32)
    arrays = jax.lax.stop_gradient(points), labels, mask
    found = jax.pure_callback(on_host, (flags, vectors, flags), *arrays, vmap_method="sequential")
    return Targets(jnp.where(mask, labels, -1), *found)
