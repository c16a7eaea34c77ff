import laspy
import numpy as np
import pytest

from pb_jax.errors import InputError
from pb_jax.io import cloud, read_cloud, write_labelled


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(cloud, "CHUNK_POINTS", 7)


@pytest.fixture
def make_las(tmp_path):
    """Writes, with laspy, points whose every bit is random."""

    def make(name="in.las", point_format=3, count=20, extras=(), vlrs=(), evlrs=(), version=None):
        header = laspy.LasHeader(point_format=point_format, version=version)
        header.scales, header.offsets = np.array([0.001, 0.002, 0.01]), np.array([5e5, 5e6, -10])
        header.add_extra_dims(list(extras))
        header.vlrs.extend(vlrs)
        noise = bytearray(np.random.default_rng(0).bytes(count * header.point_format.size))
        data = laspy.LasData(header, laspy.PackedPointRecord.from_buffer(noise, header.point_format))
        if point_format >= 9:  # waveforms of several channels are refused for LAZ
            data.scanner_channel[:] = 0
        if evlrs:
            data.evlrs = laspy.vlrs.vlrlist.VLRList(evlrs)
        data.write(tmp_path / name)
        return tmp_path / name

    return make


@pytest.fixture
def predict():
    """Writes a labelled copy and returns the whole prediction."""

    def write(source, target, codes=(2, 6, 31), extras=("confidence", "boundary")):
        count = len(read_cloud(source))
        rng = np.random.default_rng(len(codes))
        fields = {
            "label": rng.choice(codes, count),
            **{name: rng.random(count, np.float32) for name in extras},
        }
        write_labelled(source, target, lambda rows: {name: each[rows] for name, each in fields.items()}, codes)
        return fields

    return write


@pytest.fixture
def refused(tmp_path):
    """Asserts that reading and copying a file both name it and the cause, and leave nothing behind."""

    def check(path, cause):
        before = set(tmp_path.iterdir())

        def zeros(rows):
            return {"label": np.zeros(rows.stop - rows.start, int)}

        for action in (read_cloud, lambda _: write_labelled(path, path.with_stem("out"), zeros, [0])):
            with pytest.raises(InputError, match=cause) as caught:
                action(path)
            assert str(path) in str(caught.value)
        assert set(tmp_path.iterdir()) == before

    return check
