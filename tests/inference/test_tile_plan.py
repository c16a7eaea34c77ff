import numpy as np
import pytest

from pb_jax.config import Settings
from pb_jax.geometry.grid import assign_cells
from pb_jax.inference.tile_plan import plan_tiles
from pb_jax.scenes.blocks import BlockCloud
from pb_jax.scenes.prepare import Tally, record_dtype

RNG = np.random.default_rng(0)
CLOUDS = {
    "a field": RNG.uniform(0, [200, 150, 1], (60_000, 3)),
    "a strip": RNG.uniform(-1, [6000, 1, 1], (3000, 3)),
    "a dense spot among strays": RNG.standard_cauchy((30_000, 3)) * [10, 10, 0],
    "one point": np.ones((1, 3)),
}


@pytest.mark.parametrize("margin", [1, 2])
@pytest.mark.parametrize("xyz", CLOUDS.values(), ids=CLOUDS)
def test_each_point_is_labelled_once_and_with_all_its_margin(xyz, margin):
    records, own = np.zeros(len(xyz), record_dtype(0)), xyz[:, 0] < 150  # the others are a neighbour's
    records["xyz"], records["row"] = xyz, np.where(own, np.cumsum(own) - 1, -1)
    cloud = BlockCloud("cloud", [records[own], records[~own]][: 1 + (not own.all())], (), 1.0, Tally())
    settings = Settings().updated({"predict.max_points": 8192, "predict.margin": margin})
    tiles, capacities = plan_tiles(cloud, settings)

    rows = np.concatenate([cloud.gather(tile.blocks[tile.own], np.zeros(3))[2] for tile in tiles])
    np.testing.assert_array_equal(np.sort(rows[rows >= 0]), np.arange(own.sum()))
    assert capacities[0] <= 8192
    for tile in tiles:
        assert len(assign_cells(cloud.gather(tile.blocks, np.zeros(3))[0], 1.0)[1]) <= capacities[0]
        for block in tile.blocks[tile.own & (cloud.own_sizes[tile.blocks] > 0)]:
            assert np.isin(cloud.within(cloud.blocks[block] - margin, cloud.blocks[block] + margin), tile.blocks).all()
