"""A fixed description of the shape of each point's neighbourhood."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Float

from pb_jax.ops.fusion import computed_once
from pb_jax.ops.gather import completed
from pb_jax.shapes import Array, Points, Table


@jax.jit
def neighborhood_moments(points: Points, table: Table) -> Float[Array, "points 20"]:
    """Describe the offsets to each point's neighbours by their mean, spread, extremes and best-fitting plane.

    This does the work of an MLP on every offset, at a fraction of the cost.

    Args:
        points: Coordinates, in units of about the distance between neighbours.
        table: The nearest points of each, nearest first and so itself first.

    Returns:
        Twenty values for each point, of about unit size.

    Example:
        >>> ops.neighborhood_moments(np.eye(3), np.array([[0, 1, 2], [1, 0, 2], [2, 0, 1]])).shape
        (3, 20)
    """
    table = completed(table, len(points))
    # Axis by axis and neighbour by neighbour, so that all of it fuses into loops over the points.
    count, axes = table.shape[1], [computed_once(points[:, axis]) for axis in range(3)]
    offsets = [
        [
            computed_once(own.at[table[:, k]].get(mode="promise_in_bounds", wrap_negative_indices=False) - own)
            for k in range(count)
        ]
        for own in axes
    ]
    x, y, z = means = [sum(own) / count for own in offsets]

    def covariance(one: int, other: int) -> Array:
        products = (a * b for a, b in zip(offsets[one], offsets[other], strict=True))
        return computed_once(sum(products) / count - means[one] * means[other])

    def distance(k: int) -> Array:
        return jnp.sqrt(sum(jnp.square(own[k]) for own in offsets) + 1e-6)

    xx, yy, zz = covariance(0, 0) + 1e-2, covariance(1, 1) + 1e-2, covariance(2, 2)
    xy, xz, yz, farthest = covariance(0, 1), covariance(0, 2), covariance(1, 2), distance(-1)
    area = jnp.maximum(xx * yy - xy * xy, 1e-6)
    u, v = (xz * yy - yz * xy) / area, (yz * xx - xz * xy) / area  # the slopes of the plane z = ux + vy + w
    roughness, scale = jnp.sqrt(jnp.maximum(zz - u * xz - v * yz, 0) + 1e-6), 1 / jnp.maximum(farthest, 0.1)
    extremes = [functools.reduce(extreme, offsets[2]) for extreme in (jnp.minimum, jnp.maximum)]
    plane = [2 * u, 2 * v, 5 * jnp.sqrt(u * u + v * v + 1e-6), 20 * roughness, 20 * (u * x + v * y - z)]
    spread = [8 * own * scale**2 for own in (xx - yy, xy, xz, yz, xx + yy - 0.4 * farthest**2, jnp.sqrt(area))]
    reach = [farthest - 1.5, 2 * distance(min(1, count - 1)) - 1.5, 10 * jnp.sqrt(jnp.maximum(zz, 0) + 1e-6) * scale]
    moments = jnp.stack(
        [3 * x * scale, 3 * y * scale, 10 * z, 2 * z * scale, *plane, *(5 * own for own in extremes), *spread, *reach],
        -1,
    )
    return moments * jax.lax.rsqrt(1 + jnp.abs(moments))  # grows as a root, so that outliers stay in range
