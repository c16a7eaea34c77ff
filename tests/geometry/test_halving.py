import numpy as np

from pb_jax.geometry.halving import in_box, median_cut, split_into_tiles


def test_tiles_own_each_block_once_and_hold_exactly_their_margin():
    rng = np.random.default_rng(0)
    blocks = np.unique(rng.integers(-20, 20, (600, 2)), axis=0)
    counts = rng.integers(1, 30, len(blocks))
    counts[7] = 900  # more than a tile may hold, so it gets one of its own
    owners = np.zeros(len(blocks), int)
    for rows, box in split_into_tiles(blocks, 2, lambda rows, box: median_cut(blocks[rows], counts[rows], box, 500)):
        own = in_box(blocks, box)
        owners += own
        assert counts[own].sum() <= 500 or np.flatnonzero(own).tolist() == [7]
        np.testing.assert_array_equal(rows, np.flatnonzero(in_box(blocks, box + np.array([[-2], [2]]))))
    assert (owners == 1).all()
