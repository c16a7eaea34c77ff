"""No command replaces a user's work, and predictions do not become truth."""

import shutil
from pathlib import Path

import laspy
import numpy as np
import pytest

import pb_jax
from pb_jax import InputError, PointCloud
from pb_jax.api.inputs import Inputs
from pb_jax.surveys.outputs import Record, record_of, recorded
from tests.helpers import village


@pytest.fixture
def tiles(tmp_path, monkeypatch):
    """Two adjoining tiles, in the working folder."""
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate("ab"):
        cloud = village(seed, 700, 10.0)
        pb_jax.write_cloud(f"tiles/{name}.laz", PointCloud(cloud.xyz + np.array([10 * seed, 0, 0]), cloud.fields))
    return Path("tiles")


def correct(path):
    points = laspy.read(path)
    points.classification[:50] = 17
    points.write(path)
    return Path(path).read_bytes()


def used(*data):
    return [Path(source.name).as_posix() for source in Inputs.of(data).labelled(None).sources]


@pytest.mark.parametrize("out", ["labelled", "tiles/labelled"])
def test_a_correction_is_left_unless_overwriting_is_asked_for(run, tiles, command, out):
    line, copy = ("predict", run.folder, tiles, "--out", out), Path(out, "a.laz")
    assert command(*line)[0] == 0
    predicted, corrected = copy.read_bytes(), correct(copy)
    status, _, messages = command(*line)
    assert status == 1 and f"{copy}: was changed" in messages and copy.read_bytes() == corrected
    assert "Skipped 1 file" in messages  # its neighbour still has the same context
    assert command(*line, "--overwrite")[0] == 0 and copy.read_bytes() == predicted
    assert sorted(Path(out).rglob("*.laz")) == [copy, Path(out, "b.laz")]


def test_a_foreign_or_protected_file_is_left_and_the_others_are_written(run, tiles):
    Path("out").mkdir()
    shutil.copy("tiles/b.laz", "out/a.laz")
    with pytest.raises(InputError, match="1 of 2 files"):
        pb_jax.predict_files(run, tiles, "out")
    with pytest.raises(InputError, match=r"a\.laz: .* not its output"):
        pb_jax.predict_files(run, "tiles/a.laz", "out/a.laz")
    assert Path("out/a.laz").read_bytes() == Path("tiles/b.laz").read_bytes()
    Path("out/b.laz").chmod(0o444)
    with pytest.raises(InputError, match=r"b\.laz: is write-protected"):
        pb_jax.predict_files(run, "tiles/b.laz", "out/b.laz", extras=True)
    assert "confidence" not in pb_jax.read_cloud("out/b.laz").fields


def test_the_record_outlives_the_cache_and_moves_with_its_folder(run, tiles, monkeypatch, capsys):
    pb_jax.predict_files(run, tiles, "out")
    Path("out").rename("moved")
    monkeypatch.setenv("PB_JAX_CACHE", str(Path("empty").absolute()))
    pb_jax.predict_files(run, tiles, "moved")
    assert "Skipped 2 file" in capsys.readouterr().err
    assert "confidence" in pb_jax.read_cloud(pb_jax.predict_files(run, tiles, "moved", extras=True)[0]).fields


def write(target, key, **files):
    with recorded(target, Record(key), overwrite=False) as draft:
        draft.write_text(key)
        for suffix, text in files.items():
            draft.with_suffix(f".{suffix}").write_text(text)


@pytest.mark.parametrize("renames", [0, 1, 2])
def test_a_stop_before_any_rename_leaves_an_output_that_is_known(tmp_path, monkeypatch, renames):
    target, rename, left = tmp_path / "a.laz", Path.replace, iter(range(renames))
    write(target, "old")

    def stopping(path, place):
        if next(left, None) is None:
            raise KeyboardInterrupt
        return rename(path, place)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", stopping)
        write(target, "new")
    assert record_of(target).key == target.read_text() == "old"
    write(target, "new")
    assert record_of(target).key == target.read_text() == "new"


def test_an_edit_during_the_work_and_a_foreign_side_file_are_left(tmp_path):
    target = tmp_path / "a.laz"
    write(target, "first", prj="feet")
    write(target, "second", prj="metres")
    target.with_suffix(".prj").write_text("mine")
    with pytest.raises(InputError, match=r"a\.prj: was changed"):
        write(target, "third", prj="metres")
    assert target.read_text() == "second" and target.with_suffix(".prj").read_text() == "mine"
    write(target, "second", prj="mine")
    assert record_of(target.with_suffix(".prj")) is None  # an equal file does not become ours
    with pytest.raises(InputError, match="was changed"), recorded(target, Record(), overwrite=False) as draft:
        draft.write_text("third")
        target.write_text("corrected")
    assert target.read_text() == "corrected"


def test_only_corrected_or_named_predictions_count_as_truth(run, tiles, capsys):
    before = pb_jax.evaluate(run, tiles)
    copies = pb_jax.predict_files(run, tiles, "tiles/labelled")
    assert pb_jax.evaluate(run, tiles) == before and "name the files" in capsys.readouterr().err
    assert len(pb_jax.predict_files(run, tiles, "elsewhere")) == 2
    assert len(pb_jax.predict_files(run, "tiles/labelled", "again")) == 2
    for call in (pb_jax.prepare, pb_jax.train):
        with pytest.raises(InputError, match="only unedited predictions"):
            call("tiles/labelled", "unused")
    assert used(tiles, copies[0]) == ["tiles/a.laz", "tiles/b.laz", "tiles/labelled/a.laz"]
    copies[0].rename("tiles/labelled/renamed.laz")
    correct(copies[1])
    assert used(tiles) == ["tiles/a.laz", "tiles/b.laz", "tiles/labelled/b.laz"]


def test_a_copy_with_its_true_classes_counts_once(run, tiles):
    pb_jax.predict_files(run, tiles, "tiles/guesses", field="guess")
    assert used(tiles) == ["tiles/a.laz", "tiles/b.laz"]
    assert used("tiles/guesses") == ["tiles/guesses/a.laz", "tiles/guesses/b.laz"]
    pb_jax.predict_files(run, "tiles/a.laz", "once.laz")
    pb_jax.predict_files(run, "once.laz", "twice/a.laz", field="guess")
    assert used("twice", "tiles/b.laz") == ["tiles/b.laz"]


def test_scores_replace_only_scores(run, tiles, command):
    line = "evaluate", run.folder, tiles, "--out"
    assert command(*line, "scores.json")[0] == command(*line, "scores.json")[0] == 0
    before = Path("scores.json").read_bytes()
    assert command("pool", "scores.json", "--out", "scores.json")[0] == 1 and Path("scores.json").read_bytes() == before
    Path("notes.json").write_text('{"mine": 1}')
    assert command(*line, "notes.json")[0] == 1 and Path("notes.json").read_text() == '{"mine": 1}'


def test_a_submission_does_not_replace_another_zip(run, tiles):
    Path("download.zip").write_text("mine")
    with pytest.raises(InputError, match=r"download\.zip: .* not its output"):
        pb_jax.submit(run, tiles, "download.zip")
