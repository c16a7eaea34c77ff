"""Host-side geometry in NumPy and Numba. Every compiled loop releases the GIL, so threads scale.

Shapes: N query points, M source points or cells, K neighbours. A table entry equal to M means "no neighbour".
"""
