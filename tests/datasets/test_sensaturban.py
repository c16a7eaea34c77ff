import shutil
import zipfile

import numpy as np
import pytest

from pb_jax.datasets import DATASETS, sensaturban
from pb_jax.errors import InputError
from tests.layouts import EMPTY_BLOCK, TINY_BLOCKS, TRAIN_BLOCKS, rows_of, write_sensaturban

BLOCK = "birmingham_block_2"


def blocks(birmingham, cambridge):
    return {f"birmingham_block_{n}" for n in birmingham} | {f"cambridge_block_{n}" for n in cambridge}


def test_blocks_are_read_exactly_in_the_official_split(tmp_path, caplog):
    expected = write_sensaturban(tmp_path / "SensatUrban_Dataset" / "ply")
    found = DATASETS["sensaturban"].sources(tmp_path, merge_rooms=True)
    groups = {group: {s.name for s in found if s.group == group} for group in ("train", "val", "test")}
    assert groups == {
        "train": {*TRAIN_BLOCKS, *TINY_BLOCKS},
        "val": blocks((1, 5), (7, 10)),
        "test": blocks((2, 8), (15, 16, 22, 27)),
    }
    for source in found:
        assert [path.stem for path in source.files] == [source.name]
        np.testing.assert_array_equal(rows_of(source), expected[source.name])
    (message,) = caplog.messages
    assert f"{EMPTY_BLOCK}.ply: skipped" in message


def test_placeholder_labels_of_a_test_block_are_dropped(tmp_path):
    write_sensaturban(tmp_path)
    shutil.copy(tmp_path / "train" / f"{TRAIN_BLOCKS[0]}.ply", tmp_path / "test" / f"{BLOCK}.ply")
    source = sensaturban.sources(tmp_path / "test", merge_rooms=False)[0]
    assert source.name == BLOCK and "label" not in next(source.chunks()).fields


def test_a_wrong_root_is_explained(tmp_path):
    with pytest.raises(InputError, match="expected SensatUrban files"):
        sensaturban.sources(tmp_path, merge_rooms=False)
    (tmp_path / f"{BLOCK}.ply").touch()
    with pytest.raises(InputError, match="every block is empty"):
        sensaturban.sources(tmp_path, merge_rooms=False)
    write_sensaturban(tmp_path)
    shutil.copy(tmp_path / "test" / f"{BLOCK}.ply", tmp_path)
    with pytest.raises(InputError, match=f"{BLOCK}.ply: the same block"):
        sensaturban.sources(tmp_path, merge_rooms=False)


@pytest.mark.parametrize("count", [5, 6])
def test_a_submission_is_a_flat_zip_of_bytes(tmp_path, caplog, count):
    names = sensaturban.TEST_BLOCKS[:count]
    path = tmp_path / "submission.zip"
    sensaturban.SUBMISSION.warn_if_incomplete(path, list(names))
    sensaturban.SUBMISSION.write(path, ((name, iter([np.array([12, 0]), np.array([3])])) for name in names))
    with zipfile.ZipFile(path) as archive:
        content = {name: archive.read(name) for name in archive.namelist()}
    assert content == {f"{name}.label": bytes([12, 0, 3]) for name in names}
    assert [message.split()[-1] for message in caplog.messages] == list(sensaturban.TEST_BLOCKS[count:])


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ([], "no clouds"),
        ([(BLOCK, [])], "no labels"),
        ([(BLOCK, [np.array([13])])], "out of 0, 1,"),
        ([(BLOCK, [np.array([-1])])], "out of 0, 1,"),
        ([(BLOCK, [np.zeros((2, 13))])], "per point"),
        ([(BLOCK, [np.array([1])])] * 2, "twice"),
    ],
)
def test_a_bad_submission_leaves_nothing(tmp_path, given, cause):
    with pytest.raises(InputError, match=rf"submission\.zip.*{cause}"):
        sensaturban.SUBMISSION.write(tmp_path / "submission.zip", given)
    assert not list(tmp_path.iterdir())
