"""Where `predict_files` puts its copies."""

import pytest

from pb_jax.surveys.paths import targets_of


def test_subfolders_are_kept_even_if_only_one_holds_clouds(tmp_path):
    tile, out = tmp_path / "survey/north/a.laz", tmp_path / "out"
    tile.parent.mkdir(parents=True)
    tile.touch()
    assert targets_of([tmp_path / "survey"], out) == {tile: out / "north/a.laz"}
    assert targets_of([tile], out) == targets_of([tile.parent], out) == {tile: out / "a.laz"}


@pytest.mark.parametrize(
    ("data", "out", "expected"),
    [
        ("survey", "labelled_v1.2/", "labelled_v1.2/a.laz"),
        ("survey", "labelled.new", "labelled.new/a.laz"),
        ("survey/a.laz", "labelled_v1.2", "labelled_v1.2/a.laz"),
        ("survey/a.laz", "as.laz/", "as.laz/a.laz"),
        ("survey", "v1.2.PLY", "v1.2.PLY"),
        ("survey/a.laz", "a.obj", "a.obj"),
    ],
)
def test_a_dot_does_not_make_a_folder_a_file(tmp_path, data, out, expected):
    (tmp_path / "survey").mkdir()
    (tmp_path / "survey/a.laz").touch()
    assert list(targets_of([tmp_path / data], f"{tmp_path}/{out}").values()) == [tmp_path / expected]
