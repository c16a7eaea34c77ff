import numpy as np
from scipy.sparse import coo_array, csgraph

from pb_jax.geometry.components import connected_components


def test_components_are_scipys_and_named_by_their_lowest_node():
    first, second = np.random.default_rng(0).integers(0, 500, (2, 350))
    labels = csgraph.connected_components(coo_array((np.ones(350), (first, second)), (500, 500)), directed=False)[1]
    lowest = np.unique(labels, return_index=True)[1]
    np.testing.assert_array_equal(connected_components(500, first, second), lowest[labels])
