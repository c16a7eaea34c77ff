"""Compares the gradient of any function of a pytree of arrays with finite differences."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from pb_jax.gradcheck.precision import in_float64, traced_in_float64

TOLERANCE = 1e-5
_STEPS = (1e-5, 1e-6, 1e-7)  # relative to the size of an array's values
_ATTEMPTS = 4  # random directions per array
_NUDGE = 1e-3
_ROUNDING = 30 * np.finfo(np.float64).eps


class GradientCheck(NamedTuple):
    """The result of `check_gradients` for one input array."""

    name: str
    error: float  # relative, along a random direction; NaN if no smooth stretch was found
    kinks: int  # stencils that were set aside because they straddled a kink
    norm: float  # of the reverse-mode gradient
    passed: bool


def check_gradients(
    function: Callable[[Any], Any], inputs: Any, *, tolerance: float = TOLERANCE, seed: int = 0, jit: bool = True
) -> list[GradientCheck]:
    """Check a function's gradient against finite differences, in float64, for each floating array of its input.

    A stencil that straddles a kink, such as a ReLU's, measures nothing. That is told from the function's values
    alone, never from disagreement with the gradient; the step then shrinks, or the direction or the point changes.
    An array for which no smooth stencil is found fails.

    Args:
        function: Takes `inputs` and returns any pytree, such as a loss. It may be jitted, close over float32 arrays
            or cast to float32: all of it runs in float64, and a `jax.pure_callback` is given float64 too.
        inputs: A pytree of arrays, such as a Flax module's parameters.
        tolerance: The greatest relative error that passes.
        seed: Chooses the random directions.
        jit: If false, `function` is called as it is and not traced, so it must itself keep to float64.

    Returns:
        One result for each floating array, with its `name`, `error`, the gradient's `norm`, and `passed`.

    Example:
        >>> x = np.ones((4, 3), np.float32)
        >>> checks = pb_jax.check_gradients(lambda params: jnp.tanh(x @ params["w"]).sum(), {"w": jnp.ones(3)})
        >>> [(check.name, check.passed) for check in checks]
        [('w', True)]
    """
    rng = np.random.default_rng(seed)
    named, structure = jax.tree.flatten_with_path(inputs)
    leaves = [np.asarray(leaf) for _, leaf in named]
    own = {i: leaf for i, leaf in enumerate(leaves) if jnp.issubdtype(leaf.dtype, jnp.floating) and leaf.size}
    start = in_float64(own)

    def outputs(varied: dict[int, Any]) -> list[Any]:
        result = function(jax.tree.unflatten(structure, [varied.get(i, leaf) for i, leaf in enumerate(leaves)]))
        return [out for out in jax.tree.leaves(result) if jnp.issubdtype(jnp.result_type(out), jnp.floating)]

    def pulled_back(varied: dict[int, Any], weights: list[Any]) -> dict[int, Any]:
        results, pull = jax.vjp(outputs, varied)
        return pull([jnp.asarray(w, out.dtype) for out, w in zip(results, weights, strict=True)])[0]

    forward, backward = outputs, pulled_back
    if jit:
        # Traced with the types that it was written for, since loops and custom rules refuse a mix of precisions.
        with jax.enable_x64(np.float64 in [jnp.result_type(float), *(leaf.dtype for leaf in own.values())]):
            forward = traced_in_float64(outputs, own)
            backward = traced_in_float64(pulled_back, own, jax.eval_shape(outputs, own))

    with jax.enable_x64(True):
        first = forward(start)
        if not start or not first or any(out.dtype != np.float64 for out in first):
            raise ValueError("the function needs floating inputs and outputs, and with jit=False must return float64")
        # Random weights reduce the outputs to one number without letting errors cancel.
        weights = [np.asarray(rng.standard_normal(out.shape)) for out in first]
        rounding = _ROUNDING * sum(np.abs(out * w).sum() for out, w in zip(first, weights, strict=True))

        def value(varied: dict[int, Any]) -> float:
            return float(sum(np.vdot(out, w) for out, w in zip(forward(varied), weights, strict=True)))

        at_start = backward(start, weights)

        def check(i: int) -> GradientCheck:
            name = jax.tree_util.keystr(named[i][0], simple=True, separator="/") or "input"
            size, norm = float(np.std(start[i])) or 1.0, float(np.linalg.norm(np.ravel(at_start[i])))
            point, gradient, kinks = start, at_start[i], 0
            for attempt in range(_ATTEMPTS if np.isfinite(norm) else 0):
                if attempt >= _ATTEMPTS // 2:  # the point itself may lie on a kink
                    point = start | {i: start[i] + _NUDGE * size * rng.standard_normal(start[i].shape)}
                    gradient = backward(point, weights)[i]
                direction = size * rng.standard_normal(start[i].shape)
                for step in _STEPS:
                    values = [value(point | {i: point[i] + t * step * direction}) for t in range(-2, 3)]
                    slope, noise = (values[3] - values[1]) / (2 * step), rounding / step
                    # Third differences vanish as step³ on a smooth stretch, but only as step across a kink.
                    if not np.abs(np.diff(values, 3)).max() / step <= tolerance / 4 * abs(slope) + 4 * noise:
                        kinks += 1
                        continue
                    claimed = float(np.vdot(gradient, direction))
                    error = abs(claimed - slope) / float(max(abs(slope), abs(claimed)) + 4 * noise / tolerance + 1e-300)
                    return GradientCheck(name, error, kinks, norm, error <= tolerance)
            return GradientCheck(name, np.nan, kinks, norm, False)

        return [check(i) for i in start]
