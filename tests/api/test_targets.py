"""Where `predict_files` puts its copies."""

from pb_jax.surveys.paths import targets_of


def test_subfolders_are_kept_even_if_only_one_holds_clouds(tmp_path):
    tile, out = tmp_path / "survey/north/a.laz", tmp_path / "out"
    tile.parent.mkdir(parents=True)
    tile.touch()
    assert targets_of([tmp_path / "survey"], out) == {tile: out / "north/a.laz"}
    assert targets_of([tile], out) == targets_of([tile.parent], out) == {tile: out / "a.laz"}
