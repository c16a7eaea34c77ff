import numpy as np
import pytest

from pb_jax.errors import InputError
from pb_jax.io import PointCloud, array_source
from pb_jax.scenes import blocks
from pb_jax.scenes.prepare import Tally, read_records

GRID, CORNER = 0.5, np.array([650_000.0, -6_860_000.0, 100.0])
XYZ = CORNER + np.random.default_rng(0).uniform([-20, -15, 0], [20, 15, 6], (5000, 3)).round(2)
VALUES = np.arange(5000, dtype=np.float32) - 7


def chunks_of(xyz):
    return list(read_records(array_source(PointCloud(xyz, {"band": VALUES[: len(xyz)]})), ("band",)))


def blocks_of(chunks):
    return blocks.BlockCloud("cloud", chunks, ("band",), GRID, Tally())


@pytest.fixture(params=[5000, 2000, 1], ids=["in memory", "partly spilled", "spilled"])
def cloud(request, monkeypatch):
    monkeypatch.setattr(blocks, "MEMORY_BYTES", 20 * request.param)
    monkeypatch.setattr("pb_jax.io.cloud.CHUNK_POINTS", 700)
    found = blocks_of(chunks_of(XYZ))
    assert found.in_memory == (request.param == 5000)
    return found


def squares(cloud, side):
    return ((XYZ - cloud.origin) // side).astype(int)


def test_each_block_gives_back_its_points_in_their_order(cloud):
    own = squares(cloud, 16 * GRID)[:, :2]
    np.testing.assert_equal((cloud.blocks, cloud.sizes), np.unique(own, axis=0, return_counts=True))
    for number, block in enumerate(cloud.blocks):
        points, fields, rows = cloud.gather(np.array([number]), CORNER - cloud.origin)
        np.testing.assert_array_equal(rows, np.flatnonzero((own == block).all(axis=1)))
        np.testing.assert_allclose(points, XYZ[rows] - CORNER, atol=2e-5)
        np.testing.assert_array_equal(fields[:, 0], VALUES[rows])
    assert cloud.points == 5000 and cloud.field_ranges == {"band": [-7, 4992]}


def test_searches_match_numpy(cloud):
    low, high = cloud.blocks[0] + [1, 1], cloud.blocks[0] + [3, 2]
    inside = ((low <= cloud.blocks) & (cloud.blocks <= high)).all(axis=1)
    assert cloud.within(low, high).tolist() == np.flatnonzero(inside).tolist() and inside.sum() == 6
    near = np.linalg.norm(XYZ - CORNER, axis=1) <= 9
    assert cloud.points_near(CORNER - cloud.origin, 9) == near.sum()

    pixel = np.unique(squares(cloud, 4 * GRID)[:, :2], axis=0, return_inverse=True)[1]
    expected = [XYZ[pixel == one, 2].min() - CORNER[2] for one in range(pixel.max() + 1)]
    lowest = cloud.lowest_points(np.arange(len(cloud.blocks)), CORNER - cloud.origin)
    np.testing.assert_allclose(np.sort(lowest[:, 2]), np.sort(expected), atol=2e-5)
    cells = [len(np.unique(squares(cloud, GRID * 2**level), axis=0)) for level in range(blocks.LEVELS)]
    assert cloud.cell_counts().sum(axis=0).tolist() == cells


def test_context_fills_blocks_and_the_sample_but_is_not_counted():
    (own,), (context,) = chunks_of(XYZ[:100]), chunks_of(XYZ)
    context["row"] = -1
    cloud = blocks_of([own, context])
    assert (cloud.points, cloud.own_sizes.sum(), cloud.sizes.sum(), len(cloud.sample)) == (100, 100, 5100, 5100)
    assert cloud.field_ranges == {"band": [-7, 92]}


def test_the_sample_is_even_and_bounded(monkeypatch):
    monkeypatch.setattr(blocks, "_SAMPLE_POINTS", 200)
    monkeypatch.setattr("pb_jax.io.cloud.CHUNK_POINTS", 333)
    np.testing.assert_array_equal(blocks_of(chunks_of(XYZ)).sample["fields"][:, 0], VALUES[::16])


def test_a_point_beyond_the_lattice_is_refused():
    with pytest.raises(InputError, match=r"cloud: reaches 1e\+12 m"):
        blocks_of(chunks_of(np.array([[0, 0, 0], [1e12, 0, 0]])))
