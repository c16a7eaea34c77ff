"""Runs a traced function in float64, whatever floating types it was written for.

Float64 inputs are not enough for that: a loss closes over a float32 batch, and layers cast to the type of their
input. So the traced operations are replayed one by one, with every floating array and type replaced by float64.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal

# These reinterpret a float's bits, as random numbers do, or hand them to foreign code. So their types are fixed.
_FIXED_TYPES = {"bitcast_convert_type", "ffi_call", "io_callback", "pallas_call"}


def _wide_type(dtype: Any) -> Any:
    for kind, wide in ((jnp.floating, np.float64), (jnp.complexfloating, np.complex128)):
        if jnp.issubdtype(dtype, kind):
            return np.dtype(wide)
    return dtype


def _wide_shapes(arrays: Any) -> list[jax.ShapeDtypeStruct]:
    return [jax.ShapeDtypeStruct(array.shape, _wide_type(array.dtype)) for array in arrays]


def in_float64(tree: Any) -> Any:
    """Return NumPy copies of the arrays in `tree`, the floating ones as float64."""
    return jax.tree.map(lambda leaf: np.array(leaf, _wide_type(np.asarray(leaf).dtype)), tree)


def traced_in_float64(function: Callable[..., Any], *examples: Any) -> Callable[..., Any]:
    """Trace `function` on `examples`, and return a compiled float64 version, to be called under `jax.enable_x64`.

    Derivative rules are dropped, so to get a gradient, pass a function that computes it.
    """
    traced, shapes = jax.make_jaxpr(function, return_shape=True)(*examples)
    structure = jax.tree.structure(shapes)
    return jax.jit(lambda *arguments: jax.tree.unflatten(structure, _replay(traced, *jax.tree.leaves(arguments))))


def _replay(traced: ClosedJaxpr, *arguments: Any) -> list[Any]:
    jaxpr = traced.jaxpr
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*traced.consts, *arguments], strict=True))

    def read(variable: Any) -> Any:
        value = variable.val if isinstance(variable, Literal) else values[variable]
        return jnp.asarray(value, _wide_type(variable.aval.dtype))

    for equation in jaxpr.eqns:
        values.update(zip(equation.outvars, _apply(equation, *map(read, equation.invars)), strict=True))
    return [read(variable) for variable in jaxpr.outvars]


def _apply(equation: JaxprEqn, *arguments: Any) -> list[Any]:
    primitive, params = equation.primitive, equation.params
    if "call_jaxpr" in params:  # a function with a derivative rule of its own
        return _replay(params["call_jaxpr"], *arguments)
    if primitive.name == "pure_callback":
        return _on_host(params["callback"], _wide_shapes(params["result_avals"]), *arguments)
    if primitive.name in _FIXED_TYPES:
        declared: list[Any] = [variable.aval for variable in equation.invars]
        arguments = tuple(value.astype(own.dtype) for value, own in zip(arguments, declared, strict=True))
    else:
        params = jax.tree.map(_wide_parameter, params)
    results = primitive.bind(*arguments, **params)
    return results if primitive.multiple_results else [results]


def _wide_parameter(value: Any) -> Any:
    """Widen a parameter of an operation, if it is a type or the body of a call, loop or branch."""
    if isinstance(value, np.dtype):
        return _wide_type(value)
    if isinstance(value, ClosedJaxpr):
        return jax.make_jaxpr(lambda *arguments: _replay(value, *arguments))(*_wide_shapes(value.in_avals))
    if isinstance(value, Jaxpr):
        return _wide_parameter(ClosedJaxpr(value, ())).jaxpr
    return value


def _on_host(callback: Callable[..., Any], shapes: list[jax.ShapeDtypeStruct], *arguments: Any) -> list[Any]:
    """Call `callback` with 64-bit arrays, which travel as pairs of 32-bit words.

    XLA may call it from a thread of its own, where `jax.enable_x64` does not hold and JAX would round them.
    """
    types = [argument.dtype for argument in arguments]

    def in_words(arrays: list[Any]) -> list[Any]:
        return [array[..., None].view(np.uint32) if array.dtype.itemsize == 8 else array for array in arrays]

    def restored(arrays: Any, dtypes: list[np.dtype]) -> list[Any]:
        return [a.view(dtype)[..., 0] if dtype.itemsize == 8 else a for a, dtype in zip(arrays, dtypes, strict=True)]

    def wide(*words: Any) -> list[Any]:
        with jax.enable_x64(True):
            results = callback(*map(jax.device_put, restored(map(np.array, words), types)))
            return in_words([np.asarray(result, shape.dtype) for result, shape in zip(results, shapes, strict=True)])

    words = jax.pure_callback(wide, jax.eval_shape(in_words, shapes), *in_words(list(arguments)))
    return restored(words, [shape.dtype for shape in shapes])
