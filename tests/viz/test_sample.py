import tracemalloc

import numpy as np

from pb_jax.io import PointCloud, Source
from pb_jax.viz.cloud.sample import take_sample


def line(total, chunk):
    """A cloud whose x and label are the row's number."""

    def chunks():
        for start in range(0, total, chunk):
            rows = np.arange(start, min(start + chunk, total))
            yield PointCloud(np.outer(rows, (1.0, 0, 0)), {"label": rows, "unused": rows})

    return Source("line", chunks)


def test_a_sample_is_even_and_does_not_depend_on_the_chunks():
    sample, other = (take_sample(line(20_000, chunk), 2000, ["label"]) for chunk in (700, 20_000))
    assert (sample.total, len(sample.rows), list(sample.cloud.fields)) == (20_000, 2000, ["label"])
    for same in (other.rows, sample.cloud.xyz[:, 0], sample.cloud.fields["label"]):
        np.testing.assert_array_equal(sample.rows, same)
    assert np.ptp(np.bincount(sample.rows // 5000)) < 100


def test_memory_does_not_follow_the_cloud():
    tracemalloc.start()
    take_sample(line(3_000_000, 10_000), 1000, ["label"])
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 3_000_000  # less than a byte a point
