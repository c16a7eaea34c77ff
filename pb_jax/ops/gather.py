"""Padded neighbour gathers. The only place that knows how a missing neighbour is read and written."""

import functools
from collections.abc import Iterable

import jax
import jax.numpy as jnp
from jaxtyping import Float, Integer, Real, Shaped

from pb_jax.ops.fusion import computed_once
from pb_jax.ops.masked import widened
from pb_jax.shapes import Array, Features, Mask, Offsets, Points, SourceFeatures, Sources, Table, Valid, Weights


@jax.jit
def gather(values: Shaped[Array, "sources ..."], table: Integer[Array, "*points"]) -> Shaped[Array, "..."]:
    """Look up rows of `values`, with zeros for a missing neighbour.

    Args:
        values: A row for each source point.
        table: Row numbers, in any shape. `len(values)` means "no neighbour".

    Returns:
        The rows, in the shape `table.shape + values.shape[1:]`.

    Example:
        >>> ops.gather(np.array([10, 20]), np.array([[1, 0], [0, 2]])).tolist()
        [[20, 10], [10, 0]]
    """
    # By way of float32, so that the gradient is summed in it: a GPU scatters bfloat16 15 times as slowly.
    wide = widened(values) if values.dtype == jnp.bfloat16 else values
    return wide.at[table].get(mode="fill", fill_value=0, wrap_negative_indices=False).astype(values.dtype)


def scatter_add(
    rows: int, table: Integer[Array, "*points"], updates: Real[Array, "*points channels"]
) -> Float[Array, "{rows} channels"]:
    """Sum `updates` into the rows that `table` names, in float32 or wider. This is the transpose of `gather`."""
    wide = widened(updates)
    zeros = jnp.zeros((rows, wide.shape[-1]), wide.dtype)
    return zeros.at[table].add(wide, mode="drop", wrap_negative_indices=False)


@jax.jit
def neighbor_offsets(queries: Points, sources: Sources, table: Table) -> tuple[Offsets, Valid]:
    """Compute the vector from each point to each of its neighbours.

    Args:
        queries: The coordinates of the points.
        sources: The coordinates of the points among which the neighbours are.
        table: The rows of each point's neighbours in `sources`.

    Returns:
        The vectors, which are zero for a missing neighbour, and which neighbours exist.

    Example:
        >>> offsets, valid = ops.neighbor_offsets(np.ones((1, 3)), np.array([[1.0, 1, 3]]), np.array([[0, 1]]))
        >>> offsets.tolist(), valid.tolist()
        ([[[0.0, 0.0, 2.0], [0.0, 0.0, 0.0]]], [[True, False]])
    """
    valid = table < len(sources)
    return jnp.where(valid[..., None], gather(sources, table) - queries[:, None], 0), valid


@jax.custom_vjp
def _weighted_sum(values: Array, table: Array, weights: Array) -> Array:
    # A gather for each column fuses into one loop; one gather of the whole table would go through memory.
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
def weighted_sum(values: SourceFeatures, table: Table, weights: Weights) -> Features:
    """Sum the features of each point's neighbours, with a weight for each neighbour.

    Args:
        values: The features of the source points.
        table: The rows of each point's neighbours in `values`.
        weights: The weights, as from `standard_weights` or `guided_weights`.

    Returns:
        The sums, to which a missing neighbour adds nothing.

    Example:
        >>> ops.weighted_sum(np.array([[4.0], [8.0]]), np.array([[0, 1]]), np.array([[0.75, 0.25]])).tolist()
        [[5.0]]
    """
    return _weighted_sum(values, table, weights.astype(widened(values).dtype))


@jax.custom_vjp
def _max_pool(values: Array, table: Array) -> Array:
    columns = (gather(values, table[:, k]) for k in range(table.shape[1]))
    return computed_once(functools.reduce(jnp.maximum, columns))


def _winners(candidates: Iterable[Array], indices: Iterable[Array | float]) -> Integer[Array, "..."]:
    """Return, element by element, the index of the first greatest candidate.

    Finding it afterwards by equality with the maximum, as JAX's own rule does, is unsafe: XLA may compute a
    candidate twice, and round it differently.
    """
    pairs = zip(candidates, indices, strict=True)
    best, winner = next(pairs)
    winner = jnp.broadcast_to(jnp.float32(winner), best.shape)  # exact below 2²⁴, and `computed_once` needs floats
    for candidate, index in pairs:
        wins = candidate > best
        best, winner = jnp.where(wins, candidate, best), jnp.where(wins, jnp.float32(index), winner)
    return computed_once(winner).astype(jnp.int32)


def _max_pool_forward(values: Array, table: Array) -> tuple[Array, tuple[Array, Array]]:
    columns = range(table.shape[1])
    winner = _winners((gather(values, table[:, k]) for k in columns), (table[:, k, None] for k in columns))
    pooled = values.at[winner, jnp.arange(values.shape[1])[None]].get(mode="fill", fill_value=0)
    return pooled, (values, winner)


def _max_pool_backward(saved: tuple[Array, Array], grad: Array) -> tuple[Array, None]:
    """Send each gradient to the one row that won, instead of scattering rows of mostly zeros."""
    values, winner = saved
    channel = jnp.arange(values.shape[1])[None]
    sums = jnp.zeros_like(widened(values)).at[winner, channel].add(widened(computed_once(grad)), mode="drop")
    return sums.astype(values.dtype), None


_max_pool.defvjp(_max_pool_forward, _max_pool_backward)


@jax.jit
def max_pool(values: SourceFeatures, table: Table) -> Features:
    """Take the maximum of each channel over each point's neighbours.

    Args:
        values: The features of the source points.
        table: The rows of each point's neighbours in `values`.

    Returns:
        The maxima. A missing neighbour counts as zero, as in KPConv.

    Example:
        >>> ops.max_pool(np.array([[1.0, -5.0], [3.0, -7.0]]), np.array([[0, 1], [0, 2]])).tolist()
        [[3.0, -5.0], [1.0, 0.0]]
    """
    return _max_pool(computed_once(values), table)


def _take(values: Array, rows: Array) -> Array:
    return values.at[rows].get(mode="promise_in_bounds", wrap_negative_indices=False)


@jax.custom_vjp
def _edge_max(values: Array, table: Array) -> Array:
    columns = (_take(values, table[:, k]) for k in range(table.shape[1]))
    # `jnp.maximum` would take twice as long, to pass on NaNs.
    return computed_once(functools.reduce(lambda best, other: jnp.where(other > best, other, best), columns))


def _edge_max_forward(values: Array, table: Array) -> tuple[Array, tuple[Array, Array]]:
    columns = range(table.shape[1])
    winner = _winners((_take(values, table[:, k]) for k in columns), (table[:, k, None] for k in columns))
    return _edge_max(values, table), (values, winner)


def _edge_max_backward(saved: tuple[Array, Array], grad: Array) -> tuple[Array, None]:
    values, winner = saved
    places = (winner * values.shape[1] + jnp.arange(values.shape[1], dtype=winner.dtype)[None]).ravel()
    # The test is always true. As a second use of `winner`, it keeps XLA from finding that anew in a scalar loop.
    updates = jnp.where(winner >= 0, widened(computed_once(grad)), 0).ravel()
    sums = (
        jnp.zeros(values.size, updates.dtype)
        .at[places]
        .add(updates, mode="promise_in_bounds", wrap_negative_indices=False)
    )
    return sums.reshape(values.shape).astype(values.dtype), None


_edge_max.defvjp(_edge_max_forward, _edge_max_backward)


@jax.jit
def edge_max(values: SourceFeatures, table: Table) -> Features:
    """Take each channel's maximum over the neighbours that exist. A point without any gets an arbitrary row.

    Args:
        values: The features of the source points.
        table: Each point's neighbours among them, with the missing ones last.

    Returns:
        The features of the points.

    Example:
        >>> ops.edge_max(np.array([[-1.0], [-2.0]]), np.array([[1, 0], [1, 2]])).tolist()
        [[-1.0], [-2.0]]
    """
    return _edge_max(computed_once(values), completed(table, len(values)))


def completed(table: Table, sources: int) -> Table:
    """Put each row's first entry in place of its missing ones, so that all can be read without a check."""
    return jnp.clip(jnp.where(table < sources, table, table[:, :1]), 0, sources - 1)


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
def neighbor_max(values: Float[Array, "*points neighbors channels"]) -> Float[Array, "*points channels"]:
    """Take the maximum of each channel over neighbours that are already gathered.

    Args:
        values: The features of each point's neighbours.

    Returns:
        The maxima. Where several neighbours tie, the first gets the whole gradient.

    Example:
        >>> ops.neighbor_max(np.array([[[1.0, 7.0], [3.0, 5.0]]])).tolist()
        [[3.0, 7.0]]
    """
    return _neighbor_max(values)


@functools.partial(jax.jit, static_argnames="cells")
def cell_max(values: Features, cell: Integer[Array, " points"], cells: int) -> Float[Array, "{cells} channels"]:
    """Take the maximum of each channel over the points of each grid cell.

    Args:
        values: The points' features, which must not be negative.
        cell: The cell of each point, or `cells` for none.
        cells: The number of cells.

    Returns:
        The maxima, which are zero in an empty cell.

    Example:
        >>> ops.cell_max(np.array([[1.0], [3.0], [2.0]]), np.array([0, 0, 2]), cells=3).tolist()
        [[3.0], [0.0], [2.0]]
    """
    # The gradient finds the winner by equality, so `values` must be stored and not computed a second time.
    stored = jax.lax.optimization_barrier(computed_once(widened(values)))
    pooled = jnp.zeros((cells, values.shape[1]), stored.dtype).at[cell].max(stored, mode="drop")
    return pooled.astype(values.dtype)


@jax.jit
def crop_means(values: Features, crop: Integer[Array, " points"], mask: Mask) -> Features:
    """Give each point the mean features of the crop that it belongs to.

    Args:
        values: The points' features.
        crop: The number of each point's crop within the pack.
        mask: False on padding.

    Returns:
        The means, which leave out the padding and are zero on it.

    Example:
        >>> ops.crop_means(np.array([[1.0], [3.0], [9.0]]), np.zeros(3, int), np.array([True, True, False])).tolist()
        [[2.0], [2.0], [0.0]]
    """
    crop = jnp.where(mask, crop, len(crop))
    counts = scatter_add(len(crop), crop, jnp.ones_like(values[:, :1]))
    return gather(scatter_add(len(crop), crop, values) / jnp.maximum(counts, 1), crop).astype(values.dtype)
