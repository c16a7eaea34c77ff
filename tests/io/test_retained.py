import numpy as np
import pytest

import pb_jax
from pb_jax.io import retained
from pb_jax.io.formats.las.laz import LazReader
from tests.helpers import village


@pytest.fixture
def decompressed(monkeypatch):
    counts, read = [], LazReader.read
    monkeypatch.setattr(LazReader, "read", lambda self, count: counts.append(count) or read(self, count))
    return counts


@pytest.mark.parametrize(("limit", "reads"), [(1 << 20, 0), (1000, 1)])
def test_only_a_file_that_fits_is_read_again_from_memory(tmp_path, monkeypatch, decompressed, limit, reads):
    monkeypatch.setattr(retained, "MOST_BYTES", limit)
    pb_jax.write_cloud(path := tmp_path / "a.laz", village(points=500))
    with retained.retaining():
        first = pb_jax.read_cloud(path)
        decompressed.clear()
        np.testing.assert_array_equal(pb_jax.read_cloud(path).xyz, first.xyz)
    assert len(decompressed) == reads


def test_a_changed_file_is_read_anew(tmp_path):
    with retained.retaining():
        for points in (500, 400):
            (path := tmp_path / "a.laz").unlink(missing_ok=True)
            pb_jax.write_cloud(path, village(points=points))
            assert len(pb_jax.read_cloud(path)) == points
