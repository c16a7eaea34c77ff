"""Array types, and the names of their axes, for annotations such as `Float[Array, "points channels"]`.

Within one call, axes of the same name have the same length. The tests check that, through jaxtyping, in the modules
that tests/conftest.py lists. Elsewhere an annotation is only documentation, and a call costs nothing more.

    packs       the leading axis of a batch; a pack holds crops end to end, and then padding
    points      the points that get a result, padding included
    sources     the points that are read from; an index equal to their number means "no neighbour"
    neighbors   the neighbours of one point
    channels    the features of one point, and `outputs` those that a layer makes of them
    kernel      the points of a convolution's kernel
    groups      groups of channels that share an attention weight
    classes     the classes of a model

`*name` stands for any number of axes, `#name` may also have length one, and `_` is not checked. A lone name takes a
leading space, as in " points", so that linters do not look for a variable of that name.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

from jaxtyping import Bool, Float, Integer, Real

# A NumPy or JAX array. jaxtyping accepts for `Any` whatever has a shape and a dtype, so JAX need not be imported.
Array: TypeAlias = Any

Scalar: TypeAlias = float | int | Real[Array, ""]  # `jax.jit` turns a Python number into an array

Points: TypeAlias = Real[Array, "points 3"]  # coordinates, or one vector for each point
Sources: TypeAlias = Real[Array, "sources 3"]
Mask: TypeAlias = Bool[Array, " points"]  # false on padding
Features: TypeAlias = Float[Array, "points channels"]
SourceFeatures: TypeAlias = Float[Array, "sources channels"]

Table: TypeAlias = Integer[Array, "points neighbors"]  # the rows of each point's neighbours among the sources
Offsets: TypeAlias = Real[Array, "points neighbors 3"]  # from each point to its neighbours
Valid: TypeAlias = Bool[Array, "points neighbors"]  # which neighbours exist
Weights: TypeAlias = Float[Array, "points neighbors"]

# With the leading axis of a batch, as the Flax modules take and give them.
PackMask: TypeAlias = Bool[Array, "packs points"]
PackFeatures: TypeAlias = Float[Array, "packs points channels"]
PackOutputs: TypeAlias = Float[Array, "packs points outputs"]
PackSources: TypeAlias = Float[Array, "packs sources channels"]
LevelFeatures: TypeAlias = Sequence[Float[Array, "packs _ _"]]  # for each level, finest first
