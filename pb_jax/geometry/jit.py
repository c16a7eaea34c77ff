"""How the hot loops are compiled and spread over threads."""

from collections.abc import Callable
from typing import Any

import numba

from pb_jax.system.parallel import ordered_map
from pb_jax.system.resources import cache_dir

inlined = numba.njit(inline="always", error_model="numpy")

_compiled = numba.njit(nogil=True, cache=True, error_model="numpy")
_SLICE_ROWS = 32_768


def kernel(function: Callable) -> Any:
    """Compile `function` with Numba so that it releases the GIL, and cache the machine code on disk."""
    try:
        return _compiled(function)
    except RuntimeError:  # Numba can write neither beside the source nor to the home folder
        numba.config.CACHE_DIR = str(cache_dir() / "numba")  # type: ignore[attr-defined]
        return _compiled(function)


def over_slices(function: Callable[[slice], object], rows: int, workers: int) -> None:
    """Call `function` on `workers` threads, with slices that together cover range(rows)."""
    if workers == 1 or rows <= _SLICE_ROWS:
        function(slice(0, rows))
    else:
        list(ordered_map(function, (slice(i, i + _SLICE_ROWS) for i in range(0, rows, _SLICE_ROWS)), workers))
