"""Two ways to write a computation that change no value, but much of what XLA makes of it."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array


def computed_once(x: Array) -> Array:
    """`x`, which XLA now stores instead of recomputing it, and all that led to it, inside every consumer.

    The CPU compiler drops optimization barriers before it fuses, but it never duplicates a division. The
    divisor is one, in a form that the simplifier does not see through.
    """
    return x / jnp.where(jnp.isnan(x), x, 1)


def per_pack(function: Callable[..., Any], *arrays: Array) -> Any:
    """`jax.vmap(function)(*arrays)`. A single pack skips the batched gathers, which are slower to compile and run."""
    if len(arrays[0]) > 1:
        return jax.vmap(function)(*arrays)
    return jax.tree.map(lambda result: result[None], function(*(array[0] for array in arrays)))
