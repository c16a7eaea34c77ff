"""What holds for all formats alike."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pb_jax.errors import InputError
from pb_jax.io import check_writable, cloud, file_source, find_clouds, labelled_name, read_cloud


def assert_points(found, columns):
    assert_allclose(found.xyz, np.column_stack([columns[axis] for axis in "xyz"]), rtol=0, atol=1e-6)
    for name in columns.keys() - set("xyz"):
        assert_array_equal(found.fields[name].astype(columns[name].dtype), columns[name], name)


def test_random_clouds_come_back_whatever_the_chunk_size(kind, make_file, random_columns, monkeypatch):
    for seed, (count, chunk) in enumerate([(1, 5), (2, 1), (35, 7), (36, 7), (300, 64), (1500, 10**6)]):
        monkeypatch.setattr(cloud, "CHUNK_POINTS", chunk)
        path = make_file(kind, columns := random_columns(seed, count))
        assert max(map(len, file_source(path).chunks())) <= chunk
        assert_points(read_cloud(path), columns)


@pytest.mark.parametrize("suffix", ["", ".laz", ".ply"])
@pytest.mark.parametrize("field", [None, "Guess"])
def test_labelled_copies(kind, make_file, random_columns, predict, small_chunks, tmp_path, suffix, field):
    source = make_file(kind, columns := random_columns(0, 40))
    target = tmp_path / "out" / (f"copy{suffix}" if suffix else labelled_name(source))
    fields = predict(source, target, codes=(1, 200), field=field)
    fields["guess" if field else "label"] = fields.pop("label")
    assert_points(read_cloud(target), columns | fields)


@pytest.mark.parametrize("kind", ["ascii.ply", "binary_big_endian.ply", "records.npy", "stored.npz", "blanks.xyz"])
def test_holes_are_not_points_and_stay_in_a_copy(kind, make_file, random_columns, predict, small_chunks, tmp_path):
    columns, holes = random_columns(0, 30), np.isin(np.arange(30), [0, *range(7, 14), 20])
    for axis in "xyz":
        columns[axis][holes] = np.nan
    fields = predict(source := make_file(kind, columns), target := tmp_path / "out" / kind)
    assert_points(read_cloud(target), {name: each[~holes] for name, each in columns.items()} | fields)
    if source.suffix == ".npy":
        assert_array_equal(np.load(target)["label"][holes], columns["label"][holes])


@pytest.mark.parametrize("kind", ["ascii.ply", "binary.pcd", "records.npy", "stored.npz", "blanks.xyz"])
def test_segment_holds_classes_only_on_request(kind, make_file, random_columns, predict, tmp_path, caplog):
    columns = random_columns(0, 9)
    columns["segment"] = columns.pop("label")
    source = make_file(kind, columns)
    with caplog.at_level("INFO", "pb_jax"):
        assert "label" not in read_cloud(source).fields
    assert "--columns label=segment" in caplog.text
    assert_array_equal(read_cloud(source, "label=Segment").fields["label"], columns["segment"])
    fields = predict(source, target := tmp_path / "out" / kind)
    assert_points(read_cloud(target), columns | fields)


def test_a_cloud_without_labels_gains_them(kind, make_file, random_columns, predict, tmp_path):
    columns = {axis: random_columns(0, 9)[axis] for axis in "xyz"}
    target = tmp_path / "out" / labelled_name(source := make_file(kind, columns))
    fields = predict(source, target)
    assert_points(read_cloud(target), columns | fields)


@pytest.mark.parametrize(
    ("field", "cause"), [("Intensity", "is taken"), ("class", "is taken"), ("Z", "is taken"), ("a b", "a letter")]
)
def test_the_field_must_be_new(make_las, field, cause):
    with pytest.raises(InputError, match=cause):
        check_writable(source := make_las(), source.with_stem("out"), [2], field=field)


@pytest.mark.parametrize(
    ("name", "labelled"), [("a/b.COPC.laz", "b.laz"), ("a/b.c.E57", "b.c.laz"), ("b.CSV", "b.CSV"), ("b.pcd", "b.pcd")]
)
def test_labelled_names(name, labelled):
    assert labelled_name(Path(name)) == Path(labelled)


@pytest.mark.parametrize(("name", "module"), [("binary.pcd", "pypcd4"), ("scan.e57", "pye57")])
def test_a_missing_extra_is_named(make_file, random_columns, monkeypatch, name, module):
    path = make_file(name, random_columns(0, 3))
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=rf"pip install '\.\[{path.suffix[1:]}\]'"):
        file_source(path)


def test_optional_libraries_are_not_imported_at_the_start():
    code = "import sys, pb_jax.io; print(sorted({'laspy', 'pye57', 'pypcd4', 'scipy', 'filelock'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


@pytest.mark.skipif(sys.platform != "linux", reason="the memory cap needs Linux")
def test_damage_gives_only_clear_errors(make_file, random_columns, kinds):
    paths = [str(make_file(kind, random_columns(0, 30))) for kind in kinds]
    script = Path(__file__).with_name("damage.py")
    done = subprocess.run([sys.executable, script, "40", *paths], capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stderr) == (0, "")
    report = json.loads(done.stdout)
    assert report["faults"] == []
    assert report["refused"] > 20 * len(paths)


def test_real_files_are_read_and_labelled(real_data, predict, tmp_path):
    clouds = find_clouds([real_data])
    assert set(clouds) == {
        path for path in real_data.rglob("*.*") if path.suffix not in (".md", ".tsv", ".prj", ".wdp")
    }
    # LAS has a stricter test, and some of the cases are there to be refused.
    for source in (path for path in clouds if path.suffix not in (".las", ".laz") and path.parent.name != "cases"):
        target = tmp_path / labelled_name(source)
        fields, before = predict(source, target), read_cloud(source)
        after = read_cloud(target)
        assert_allclose(after.xyz, before.xyz, rtol=0, atol=5.1e-5 if source.suffix == ".e57" else 0)
        for name, values in {**before.fields, **fields}.items():
            found = after.fields.get(f"extra_{name}", after.fields[name])
            assert_array_equal(found.astype(values.dtype), values, f"{name} of {source}")
