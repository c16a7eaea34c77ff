import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pb_jax.datasets.synthetic import make_room
from pb_jax.errors import InputError
from pb_jax.io import PointCloud, ReadOptions, array_source, cloud, file_source, read_cloud, write_cloud

RNG = np.random.default_rng(0)
# Sloping ground with a house and a tree, 0.3 m between points.
TERRAIN = RNG.random((10_000, 3)) * np.array([[30, 30, 0.05]])
TERRAIN[:, 2] += TERRAIN[:, 0] / 20 + 6 * (np.abs(TERRAIN[:, :2] - 10) < 4).all(axis=1)
TERRAIN[:, 2] += 12 * RNG.random(10_000) * (np.abs(TERRAIN[:, :2] - 22) < 4).all(axis=1)
UTM = TERRAIN + np.array([[5e5, 5.4e6, 100]])
RASTER = np.mgrid[:60, :60].reshape(2, -1).T


def read(xyz, **options):
    chunks = array_source(PointCloud(xyz), "scan", ReadOptions(**options)).chunks()
    return np.concatenate([chunk.xyz for chunk in chunks])


@pytest.mark.parametrize(
    ("xyz", "cause"),
    [
        (UTM.astype(np.float32), "y comes in steps of 0.5 m.*32-bit floats"),
        (UTM.astype(np.float32)[:, [1, 0, 2]], "x comes in steps of 0.5 m"),
        (np.round(TERRAIN), "steps of 1 m.*too few decimals"),
        (np.c_[UTM[:, 0], np.round(UTM[:, 1], -1), UTM[:, 2]], "y comes in steps of 10 m"),
        (np.c_[TERRAIN[:, :2], np.round(TERRAIN[:, 2] * 2) / 2], "z comes in steps of 0.5 m"),
        (TERRAIN[:, [0, 2, 1]], "y seems to point up.*--up y"),
        (-TERRAIN[:, [0, 2, 1]], "--up=-y"),
        (TERRAIN[:, [2, 0, 1]], "x seems to point up"),
        (np.c_[TERRAIN[:, :2] / 1e5 + 48, TERRAIN[:, 2]], "seem to be degrees"),
    ],
)
def test_coordinates_that_would_be_labelled_wrongly(xyz, cause):
    with pytest.raises(InputError, match=f"^scan: .*{cause}"):
        read(xyz)


@pytest.mark.parametrize(
    "xyz",
    [
        np.round(UTM, 1),
        (UTM - np.array([[0, 5e6, 0]])).astype(np.float32),
        (TERRAIN * 5 + np.array([[5e5, 5.4e6, 0]])).astype(np.float32),
        np.c_[RASTER, np.round(RASTER[:, 0] / 3)],
        np.unique(np.round(TERRAIN * 2) / 2, axis=0),
        TERRAIN[TERRAIN[:, 1] < 1],
        TERRAIN[:, [0, 2, 1]] / 20,
        TERRAIN / 1000,
        np.vstack([TERRAIN, np.zeros((20_000, 3))]),
        make_room(0, 0.1).xyz * 10,
    ],
    ids=["dm", "fine float32", "sparse float32", "raster", "voxels", "sliver", "object", "tiny", "missed rays", "hall"],
)
def test_ordinary_coordinates_pass(xyz):
    assert_array_equal(read(xyz), xyz)


def test_the_up_axis_is_judged_over_all_chunks_and_can_be_stated(monkeypatch):
    monkeypatch.setattr(cloud, "CHUNK_POINTS", 150)
    y_up = TERRAIN[:, [0, 2, 1]] * np.array([[1, 1, -1]])
    with pytest.raises(InputError, match="--up y"):
        read(y_up)
    assert_array_equal([read(y_up, up="y"), read(y_up, up="z")], [TERRAIN, y_up])


def test_read_cloud_gives_what_the_model_refuses(tmp_path):
    write_cloud(path := tmp_path / "a.laz", PointCloud(UTM.astype(np.float32)))
    assert len(read_cloud(path)) == len(UTM)
    with pytest.raises(InputError, match=r"a\.laz: y comes in steps of 0\.5 m"):
        list(file_source(path).chunks())


def test_real_files_pass(real_data):
    for path in (real_data / "formats").iterdir():
        assert sum(map(len, file_source(path).chunks())) == len(read_cloud(path))
