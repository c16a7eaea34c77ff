"""How the hot loops are compiled and spread over threads."""

import itertools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numba

kernel = numba.njit(nogil=True, cache=True, error_model="numpy")
inlined = numba.njit(inline="always", error_model="numpy")

_SLICE_ROWS = 32_768


def over_slices(function: Callable[[slice], object], rows: int, workers: int) -> None:
    """Calls `function` on slices that together cover range(rows)."""
    if workers == 1 or rows <= _SLICE_ROWS:
        function(slice(0, rows))
        return
    edges = [*range(0, rows, _SLICE_ROWS), rows]
    with ThreadPoolExecutor(workers) as pool:
        list(pool.map(function, itertools.starmap(slice, itertools.pairwise(edges))))
