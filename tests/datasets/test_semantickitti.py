import shutil

import numpy as np
import pytest

from pb_jax.datasets import DATASETS, semantickitti
from pb_jax.errors import InputError
from tests.layouts import rows_of, write_semantickitti


@pytest.mark.parametrize("given", [".", "kitti/dataset/sequences"])
def test_scans_are_read_exactly_in_the_official_split(tmp_path, given):
    expected = write_semantickitti(tmp_path / "kitti", ("07", "08", "09", "10", "11", "21"), scans=1)
    found = DATASETS["semantickitti"].sources(tmp_path / given, merge_rooms=True)
    assert [source.group for source in found] == ["train", "val", "train", "train", "test", "test"]
    assert [source.name for source in found] == list(expected)
    for source in found:
        np.testing.assert_array_equal(rows_of(source), expected[source.name])


@pytest.mark.parametrize(
    ("name", "size", "cause"),
    [
        ("labels", None, "labels: is missing; unpack the label download"),
        ("labels/000001.label", None, "000001.label: No such file"),
        ("labels/000001.label", 40, "000001.label: has 10 labels, but .*000001.bin has 301 points"),
        ("velodyne/000001.bin", 40, "000001.bin: is empty or cut off"),
        ("velodyne/000001.bin", 0, "000001.bin: is empty or cut off"),
    ],
)
def test_a_missing_or_cut_file_is_named_before_any_is_read(tmp_path, name, size, cause):
    write_semantickitti(tmp_path)
    path = tmp_path / "dataset" / "sequences" / "08" / name
    if size is None:
        shutil.move(path, tmp_path / "gone")
    else:
        path.write_bytes(bytes(size))
    with pytest.raises(InputError, match=cause):
        semantickitti.sources(tmp_path, False)


def test_a_submission_says_what_it_lacks():
    names = [f"{sequence}/000000" for sequence in range(11, 22)]
    assert semantickitti.SUBMISSION.lacking(names[2:]) == "the test sequences 11, 12"
    assert "20,351 test scans; there are 11" in semantickitti.SUBMISSION.lacking(names)
    assert not semantickitti.SUBMISSION.lacking(names + [names[0]] * 20_340)
