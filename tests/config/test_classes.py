import numpy as np
import pytest

from pb_jax.config import ClassTable
from pb_jax.errors import InputError

WHOLE = ("other=1", "ground=2", "vegetation=5,3")
TABLE = ClassTable.parse(("vegetation | other=65,64", *WHOLE, "other|vegetation=1 @ Old/*.laz", "ground=9@lake*"))
CODES = np.array([1, 2, 3, 9, 64, 65, 77])


def test_partial_labels_are_no_classes_and_survive_being_written_out():
    assert TABLE.names == ("other", "ground", "vegetation") and ClassTable.parse(TABLE.entries) == TABLE
    assert TABLE.allowed[3:].astype(int).tolist() == [[1, 0, 1], [1, 0, 1], [0, 1, 0]]
    assert TABLE.disjoint[3].tolist() == [False, True, False, False, False, True]
    assert TABLE.indices(CODES).tolist() == [0, 1, 2, -1, -1, -1, -1]


@pytest.mark.parametrize(
    ("path", "labels"),
    [
        ("new/a.laz", [0, 1, 2, -1, 3, 3, -1]),
        ("bold/a.laz", [0, 1, 2, -1, 3, 3, -1]),
        ("old/a.laz", [4, 1, 2, -1, 3, 3, -1]),
        ("/tiles/OLD/a.LAZ", [4, 1, 2, -1, 3, 3, -1]),
        ("tiles/lake_1.laz", [0, 1, 2, 1, 3, 3, -1]),  # one class is a whole label, which is weighted and scored
    ],
)
def test_a_pattern_holds_in_its_files_and_there_comes_first(path, labels):
    assert TABLE.for_file(path).labels(CODES).tolist() == labels


def test_the_codes_of_partial_labels_are_not_reported_as_ignored():
    assert TABLE.split({2: 5, 3: 1, 5: 2, 65: 7, 77: 9}) == ({"other": 0, "ground": 5, "vegetation": 3}, {77: 9})


def test_a_bar_in_a_name_that_joins_no_classes_is_only_text():
    table = ClassTable.parse(("ground=2", "road|rail=11"))
    assert table.names == ("ground", "road|rail") and not table.partial


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("other|vegitation=65", "names 'vegitation', which is no class"),
        ("water=9@lakes/*", "names 'water', which is no class"),
        ("other|ground=2", "the code 2 is given to more than one class"),
        ("other|ground=9@", "expected a class as"),
        ("other|ground=@old/*", "expected a class as"),
    ],
)
def test_a_wrong_partial_label_is_refused(entry, message):
    with pytest.raises(InputError, match=message):
        ClassTable.parse((*WHOLE, entry))
