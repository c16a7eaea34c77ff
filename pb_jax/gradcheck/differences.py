"""The check itself, for any function of a pytree of arrays."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

TOLERANCE = 1e-5
_STEPS = (1e-5, 1e-6, 1e-7)  # relative to the size of an array's values
_ATTEMPTS = 4  # random directions per array
_NUDGE = 1e-3
_ROUNDING = 30 * np.finfo(np.float64).eps


class GradientCheck(NamedTuple):
    """The result for one input array."""

    name: str
    error: float  # relative, along a random direction; NaN if no smooth stretch was found
    kinks: int  # stencils that were set aside because they straddled a kink
    norm: float  # of the reverse-mode gradient
    passed: bool


def in_float64(tree: Any) -> Any:
    """Host copies of the arrays in `tree`, the floating ones as float64."""

    def widened(leaf: Any) -> np.ndarray:
        array = np.asarray(leaf)
        return array.astype(np.float64) if jnp.issubdtype(array.dtype, jnp.floating) else array

    return jax.tree.map(widened, tree)


def check_gradients(
    function: Callable[[Any], Any], inputs: Any, *, tolerance: float = TOLERANCE, seed: int = 0, jit: bool = True
) -> list[GradientCheck]:
    """Compares reverse mode with finite differences for each floating array in the pytree `inputs`.

    `function(inputs)` may return any pytree, and must keep to its inputs' precision. For a Flax module, pass
    `lambda params: module.apply({"params": params}, x)` and the parameters.

    A stencil that straddles a kink, such as a ReLU's, measures nothing. That is told from the function's
    values alone, never from disagreement with the gradient; the step then shrinks, or the direction or the
    point changes. An array for which no smooth stencil is found fails.
    """
    rng = np.random.default_rng(seed)
    with jax.enable_x64(True):
        named, structure = jax.tree.flatten_with_path(in_float64(inputs))
        leaves = [leaf for _, leaf in named]
        start = {i: leaf for i, leaf in enumerate(leaves) if leaf.dtype == np.float64 and leaf.size}

        def outputs(varied: dict[int, Any]) -> list[Any]:
            result = function(jax.tree.unflatten(structure, [varied.get(i, leaf) for i, leaf in enumerate(leaves)]))
            return [out for out in jax.tree.leaves(result) if jnp.issubdtype(jnp.result_type(out), jnp.floating)]

        def pulled_back(varied: dict[int, Any]) -> dict[int, Any]:
            return jax.vjp(outputs, varied)[1](weights)[0]

        forward, backward = (jax.jit(outputs), jax.jit(pulled_back)) if jit else (outputs, pulled_back)
        first = forward(start)
        if not start or not first or any(out.dtype != np.float64 for out in first):
            raise ValueError("the function needs floating inputs, and must return float64 when given float64")
        # Random weights reduce the outputs to one number without letting errors cancel.
        weights = [np.asarray(rng.standard_normal(out.shape)) for out in first]
        rounding = _ROUNDING * sum(np.abs(out * w).sum() for out, w in zip(first, weights, strict=True))

        def value(varied: dict[int, Any]) -> float:
            return float(sum(np.vdot(out, w) for out, w in zip(forward(varied), weights, strict=True)))

        at_start = backward(start)

        def check(i: int) -> GradientCheck:
            name = jax.tree_util.keystr(named[i][0], simple=True, separator="/") or "input"
            size, norm = float(np.std(start[i])) or 1.0, float(np.linalg.norm(np.ravel(at_start[i])))
            point, gradient, kinks = start, at_start[i], 0
            for attempt in range(_ATTEMPTS if np.isfinite(norm) else 0):
                if attempt >= _ATTEMPTS // 2:  # the point itself may lie on a kink
                    point = start | {i: start[i] + _NUDGE * size * rng.standard_normal(start[i].shape)}
                    gradient = backward(point)[i]
                direction = size * rng.standard_normal(start[i].shape)
                for step in _STEPS:
                    values = [value(point | {i: point[i] + t * step * direction}) for t in range(-2, 3)]
                    slope, noise = (values[3] - values[1]) / (2 * step), rounding / step
                    # Third differences vanish as step³ on a smooth stretch, but only as step across a kink.
                    if not np.abs(np.diff(values, 3)).max() / step <= tolerance / 4 * abs(slope) + 4 * noise:
                        kinks += 1
                        continue
                    claimed = float(np.vdot(gradient, direction))
                    error = abs(claimed - slope) / (max(abs(slope), abs(claimed)) + 4 * noise / tolerance + 1e-300)
                    return GradientCheck(name, error, kinks, norm, error <= tolerance)
            return GradientCheck(name, np.nan, kinks, norm, False)

        return [check(i) for i in start]
