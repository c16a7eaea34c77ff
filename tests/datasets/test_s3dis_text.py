import numpy as np
import pytest

from pb_jax.datasets.s3dis_text import read_rows
from pb_jax.errors import InputError

GOOD = b"1 2 3 4 5 6"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "wall_1.txt"


@pytest.mark.parametrize("number", ["%.3f", "%f", "%d", "%.12f", "%.15f", "%.18e", "%+.2f"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", " \n\n"])
def test_numbers_equal_numpys_to_the_bit(path, caplog, number, newline):
    np.savetxt(path, np.random.default_rng(0).normal(0, 50, (100, 6)), fmt=number, newline=newline)
    np.testing.assert_array_equal(read_rows(path), np.loadtxt(path))
    assert not caplog.records


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (b"22.350 6.692 3.048 185\x00187 182", [[22.35, 6.692, 3.048, 185, 187, 182]]),
        (b"1 2 3 103.0\x100000 5 6", [[1, 2, 3, 103, 5, 6]]),
        (b"-9.\x1660 2 3 4 5 6\r", [[-9.06, 2, 3, 4, 5, 6]]),
        (b"\xef\xbb\xbf1 2 3 4 5 6", [[1, 2, 3, 4, 5, 6]]),
        (b"1 2 3 4 5", []),
        (b"1 2 3 4 5 6 7", []),
        (b"1 2 3 4 5 6 -", []),
        (b"1 2 nan 4 5 6", []),
        (b"1 2 3-1 4 5 6", []),
        (b"1 2 3.1.1 4 5 6", []),
        (b"1 2 . 4 5 6", []),
    ],
)
def test_a_damaged_line_is_repaired_or_dropped_in_memory(path, caplog, line, expected):
    content = b"\n".join([b"", GOOD, line, GOOD])
    path.write_bytes(content)
    assert read_rows(path).tolist() == [[1, 2, 3, 4, 5, 6], *expected, [1, 2, 3, 4, 5, 6]]
    (message,) = caplog.messages
    assert f"{path}, line 3" in message and ("dropped" in message) == (not expected)
    assert path.read_bytes() == content


@pytest.mark.parametrize("content", [b"1 2 3\n", b"1 2 3\n" * 100 + GOOD])
def test_another_kind_of_file_gives_one_error(path, caplog, content):
    path.write_bytes(content)
    with pytest.raises(InputError, match=r"wall_1\.txt.*line 1 is"):
        read_rows(path)
    assert not caplog.records


def test_an_empty_file_has_no_rows(path):
    path.touch()
    assert read_rows(path).shape == (0, 6)
