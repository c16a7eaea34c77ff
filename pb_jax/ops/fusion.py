"""Ways to write a computation that change no value, but much of what XLA makes of it."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Float, Real, Shaped

from pb_jax.shapes import Array


def computed_once(x: Real[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Return `x`, and make XLA store it instead of recomputing it, and all that led to it, inside every consumer.

    The CPU compiler drops optimization barriers before it fuses, but it never duplicates a division. The
    divisor is one, in a form that the simplifier does not see through.
    """
    return x / jnp.where(jnp.isnan(x), x, 1)


@jax.custom_vjp
def _product(x: Array, weights: Array) -> Array:
    return x @ weights


def _product_backward(saved: tuple[Array, Array], grad: Array) -> tuple[Array, Array]:
    x, weights = saved
    # XLA's fast CPU kernels take no transposed left operand, and the barrier keeps it from making one. That saves
    # a twentieth of the default model's step. For the papers' wide layers, the copy costs what the product saves.
    to_weights = jax.lax.platform_dependent(
        x, grad, cpu=lambda x, grad: jax.lax.optimization_barrier(x.T) @ grad, default=lambda x, grad: x.T @ grad
    )
    return grad @ weights.T, to_weights


_product.defvjp(lambda *args: (_product(*args), args), _product_backward)


@jax.jit
def product(
    x: Float[Array, "rows channels"], weights: Float[Array, "channels outputs"]
) -> Float[Array, "rows outputs"]:
    """Return `x @ weights` in the type of `x`."""
    return _product(x, weights.astype(x.dtype))


def per_pack(function: Callable[..., Any], *arrays: Shaped[Array, "packs ..."]) -> Any:
    """Apply a function of one pack to each pack of a batch.

    Args:
        function: A function of arrays that lack the pack axis.
        *arrays: Its arguments, with the pack axis.

    Returns:
        What `jax.vmap(function)(*arrays)` does. A single pack avoids batched gathers, which compile and run slower.

    Example:
        >>> ops.per_pack(ops.gather, np.array([[1, 2], [3, 4]]), np.array([[1], [0]])).tolist()
        [[2], [3]]
    """
    if len(arrays[0]) > 1:
        return jax.vmap(function)(*arrays)
    return jax.tree.map(lambda result: result[None], function(*(array[0] for array in arrays)))
