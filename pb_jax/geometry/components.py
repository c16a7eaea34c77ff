"""Connected components of a graph."""

import numpy as np

from pb_jax.geometry.jit import kernel


@kernel
def connected_components(count: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Label each of `count` nodes with the lowest node that the edges from `first` [E] to `second` [E] join it to.

    SciPy's function takes over ten times as long, since it first builds a sparse matrix and its transpose.
    """
    parent = np.arange(count)
    for i in range(len(first)):
        a, b = first[i], second[i]
        while a != b:  # Rem's algorithm: a parent is never above its child
            if parent[a] < parent[b]:
                a, b = b, a
            above, parent[a] = parent[a], parent[b]
            a = b if above == a else above
    for i in range(count):
        parent[i] = parent[parent[i]]
    return parent
