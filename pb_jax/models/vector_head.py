"""A direction head that takes its vectors from the geometry, and predicts only how hard each neighbour pulls.

A linear head must learn to output a vector that turns with the scene, and hardly does.
"""

import flax.linen as nn
from jaxtyping import Float

from pb_jax import ops
from pb_jax.models.grouping import Neighbors
from pb_jax.models.layers import Dense
from pb_jax.shapes import Array, PackFeatures, PackSources

PAIR_WIDTH = 16


class VectorHead(nn.Module):
    """Gives each point the direction d = mean_j s_j (x_j − x), where s_j is learnt from its features and those of j.

    It also returns a summary of the point's pairs, which tells how much its neighbours differ from it.
    """

    length: float  # metres; about the distance between neighbours
    directions: bool = True  # off: it gives only the summary

    @nn.compact
    def __call__(
        self, own: PackFeatures, sources: PackSources, around: Neighbors
    ) -> tuple[Float[Array, "packs points 3"] | None, PackFeatures]:
        """`own` and `sources` are features of `PAIR_WIDTH` channels, which are compared channel by channel."""
        offsets, count = (around.offsets / self.length).astype(own.dtype), around.table.shape[-1]
        theirs = around.gather(sources)
        pairs = nn.relu(theirs - around.repeat(own) + Dense(PAIR_WIDTH, name="offsets")(offsets))
        summary = ops.neighbor_mean(pairs)
        if not self.directions:
            return None, summary
        query = Dense(PAIR_WIDTH, name="query")(
            nn.relu(
                Dense(2 * PAIR_WIDTH, name="hidden")(own)
                + Dense(2 * PAIR_WIDTH, use_bias=False, name="summary")(summary)
            )
        )
        pulls = ops.group_sums(around.repeat(query) * pairs, 1) / PAIR_WIDTH**0.5
        # Taken from the neighbours' middle, so that neighbours which pull alike pull nowhere.
        return ops.attend(pulls, offsets - around.repeat(ops.neighbor_mean(offsets))) / count, summary
