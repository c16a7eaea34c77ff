"""Padded neighbour gathers. The only place that knows how a missing neighbour is read and written."""

import functools
from collections.abc import Iterable

import jax
import jax.numpy as jnp
from jax import Array

from pb_jax.ops.fusion import computed_once
from pb_jax.ops.masked import widened


@jax.jit
def gather(values: Array, table: Array) -> Array:
    """Rows of `values` [M, ...] at `table` [...], and zeros where there is no neighbour."""
    # By way of float32, so that the gradient is summed in it: a GPU scatters bfloat16 15 times as slowly.
    wide = widened(values) if values.dtype == jnp.bfloat16 else values
    return wide.at[table].get(mode="fill", fill_value=0, wrap_negative_indices=False).astype(values.dtype)


def scatter_add(rows: int, table: Array, updates: Array) -> Array:
    """The transpose of `gather`: sums `updates` [*table.shape, C] into [rows, C], in float32 or wider."""
    wide = widened(updates)
    zeros = jnp.zeros((rows, wide.shape[-1]), wide.dtype)
    return zeros.at[table].add(wide, mode="drop", wrap_negative_indices=False)


@jax.jit
def neighbor_offsets(queries: Array, sources: Array, table: Array) -> tuple[Array, Array]:
    """Vectors [N, K, 3] from each query to its neighbours (zero if missing), and which exist [N, K]."""
    valid = table < len(sources)
    return jnp.where(valid[..., None], gather(sources, table) - queries[:, None], 0), valid


@jax.custom_vjp
def _weighted_sum(values: Array, table: Array, weights: Array) -> Array:
    # K gathers of [N, C] fuse into one loop; one gather of [N, K, C] would go through memory.
    terms = (weights[:, k, None] * gather(values, table[:, k]) for k in range(table.shape[1]))
    return computed_once(functools.reduce(jnp.add, terms).astype(values.dtype))


def _weighted_sum_backward(saved: tuple[Array, Array, Array], grad: Array) -> tuple[Array, None, Array]:
    values, table, weights = saved
    grad = widened(computed_once(grad))
    to_values = scatter_add(len(values), table, weights[:, :, None] * grad[:, None])
    products = (gather(values, table) * grad[:, None]).reshape(table.size, -1)
    return to_values.astype(values.dtype), None, (products @ jnp.ones(grad.shape[1], grad.dtype)).reshape(table.shape)


_weighted_sum.defvjp(lambda *args: (_weighted_sum(*args), args), _weighted_sum_backward)


@jax.jit
def weighted_sum(values: Array, table: Array, weights: Array) -> Array:
    """Σ_k weights[n, k] · values[table[n, k]], from [M, C], [N, K] and [N, K] to [N, C]."""
    return _weighted_sum(values, table, weights.astype(widened(values).dtype))


@jax.custom_vjp
def _max_pool(values: Array, table: Array) -> Array:
    columns = (gather(values, table[:, k]) for k in range(table.shape[1]))
    return computed_once(functools.reduce(jnp.maximum, columns))


def _winners(candidates: Iterable[Array], names: Iterable[Array | float]) -> Array:
    """The name of the first greatest candidate, noted as it goes. Finding it afterwards by equality with the
    maximum, as JAX's own rule does, is unsafe: XLA may compute a candidate twice, and round it differently."""
    pairs = zip(candidates, names, strict=True)
    best, winner = next(pairs)
    winner = jnp.broadcast_to(jnp.float32(winner), best.shape)  # exact below 2²⁴, and `computed_once` needs floats
    for candidate, name in pairs:
        best, winner = jnp.maximum(best, candidate), jnp.where(candidate > best, jnp.float32(name), winner)
    return computed_once(winner).astype(jnp.int32)


def _max_pool_forward(values: Array, table: Array) -> tuple[Array, tuple[Array, Array]]:
    columns = range(table.shape[1])
    winner = _winners((gather(values, table[:, k]) for k in columns), (table[:, k, None] for k in columns))
    pooled = values.at[winner, jnp.arange(values.shape[1])[None]].get(mode="fill", fill_value=0)
    return pooled, (values, winner)


def _max_pool_backward(saved: tuple[Array, Array], grad: Array) -> tuple[Array, None]:
    """Sends each gradient to the one row that won, instead of scattering K rows of mostly zeros."""
    values, winner = saved
    channel = jnp.arange(values.shape[1])[None]
    sums = jnp.zeros_like(widened(values)).at[winner, channel].add(widened(computed_once(grad)), mode="drop")
    return sums.astype(values.dtype), None


_max_pool.defvjp(_max_pool_forward, _max_pool_backward)


@jax.jit
def max_pool(values: Array, table: Array) -> Array:
    """Channel-wise maximum [N, C] over the neighbours. A missing neighbour counts as zero, as in KPConv."""
    return _max_pool(computed_once(values), table)


@jax.custom_vjp
def _neighbor_max(values: Array) -> Array:
    return values.max(axis=-2)


def _neighbor_max_forward(values: Array) -> tuple[Array, tuple[Array, Array]]:
    places = range(values.shape[-2])
    return values.max(axis=-2), (_winners((values[..., k, :] for k in places), places), jnp.array(places))


def _neighbor_max_backward(saved: tuple[Array, Array], grad: Array) -> tuple[Array]:
    winner, places = saved
    places = jnp.expand_dims(places[:, None], range(grad.ndim - 1))
    return (jnp.where(winner[..., None, :] == places, grad[..., None, :], 0),)


_neighbor_max.defvjp(_neighbor_max_forward, _neighbor_max_backward)


@jax.jit
def neighbor_max(values: Array) -> Array:
    """The maximum [..., C] of gathered `values` [..., K, C]."""
    return _neighbor_max(values)


@functools.partial(jax.jit, static_argnames="cells")
def cell_max(values: Array, cell: Array, cells: int) -> Array:
    """The maximum [cells, C] of non-negative `values` [N, C] in each `cell` [N]; zero in an empty one."""
    # The gradient finds the winner by equality, so `values` must be stored and not computed a second time.
    stored = jax.lax.optimization_barrier(computed_once(widened(values)))
    pooled = jnp.zeros((cells, values.shape[1]), stored.dtype).at[cell].max(stored, mode="drop")
    return pooled.astype(values.dtype)


@jax.jit
def crop_means(values: Array, crop: Array, mask: Array) -> Array:
    """For each point, the mean [N, C] of `values` [N, C] over the real points of its `crop` [N]."""
    crop = jnp.where(mask, crop, len(crop))
    counts = scatter_add(len(crop), crop, jnp.ones_like(values[:, :1]))
    return gather(scatter_add(len(crop), crop, values) / jnp.maximum(counts, 1), crop).astype(values.dtype)
