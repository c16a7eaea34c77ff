import tracemalloc
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pb_jax.errors import InputError
from pb_jax.io import cloud, file_source, read_cloud

XYZ = np.random.default_rng(0).random((20, 3)) * 100
LABELS = np.arange(20)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["<f8", ">f4"])
@pytest.mark.parametrize("suffix", [".npy", ".npz"])
def test_a_plain_table(tmp_path, predict, small_chunks, order, dtype, suffix):
    table, columns = np.c_[LABELS, XYZ, LABELS].astype(dtype, order=order), ["_", "x", "y", "z", "class"]
    (np.save if suffix == ".npy" else np.savez_compressed)(path := tmp_path / f"in{suffix}", table)
    with pytest.raises(InputError, match=r"what its 5 columns are.*--columns"):
        read_cloud(path)
    assert_array_equal(read_cloud(path, columns).fields["label"], LABELS)
    fields = predict(path, target := path.with_stem("out"), columns=columns)
    after = read_cloud(target, columns)
    assert_array_equal(after.xyz, table[:, 1:4])
    assert_array_equal(after.fields["label"], fields["label"])
    assert_array_equal(np.load(target)["confidence"], fields["confidence"])


def test_an_archive_keeps_its_other_arrays(tmp_path, predict, small_chunks):
    colour = np.arange(60, dtype=np.uint8).reshape(20, 3)
    arrays = {"coord": XYZ, "color": colour, "segment": LABELS[:, None], "origin": XYZ[0], "notes": np.array({})}
    np.savez(path := tmp_path / "in.npz", **arrays)
    expected = {"red": colour[:, 0], "green": colour[:, 1], "blue": colour[:, 2], "label": LABELS}
    np.testing.assert_equal(dict(read_cloud(path).fields), expected)
    fields = predict(path, target := path.with_stem("out"))
    assert_array_equal(np.load(target)["segment"], fields["label"][:, None], strict=True)
    with zipfile.ZipFile(path) as before, zipfile.ZipFile(target) as after:
        assert all(after.read(name) == before.read(name) for name in before.namelist() if name != "segment.npy")


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        (np.array([{}]), "pickled"),
        (LABELS, r"\[N, 3 or more\], not \[20\]"),
        (np.zeros((3, 5000)), "transposed"),
        (XYZ[:0], "no points"),
        (np.zeros(2, [("x", "f4"), ("y", "f4")]), "no z"),
        ({"a": XYZ, "b": XYZ}, "call the points' array 'xyz'"),
        ({"xyz": np.array([{}])}, "pickled"),
        ({"xyz": XYZ, "labels": LABELS[:5]}, "must be 20 numbers"),
        ({"xyz": XYZ, "labels": LABELS, "class": LABELS}, "could each hold"),
    ],
)
def test_refusals(tmp_path, refused, arrays, cause):
    if isinstance(arrays, dict):
        np.savez(path := tmp_path / "in.npz", **arrays)
    else:
        np.save(path := tmp_path / "in.npy", arrays)
    refused(path, cause)


def test_a_header_that_claims_too_many_points(tmp_path, refused):
    np.save(path := tmp_path / "in.npy", XYZ)
    path.write_bytes(path.read_bytes().replace(b"(20, 3), }          ", b"(200000000000, 3), }"))
    refused(path, r"promises an array of shape \[200000000000, 3\]")


@pytest.mark.parametrize(
    ("arrays", "field"),
    [
        ({"xyz": XYZ, "origin": XYZ[0]}, "origin"),
        ({"xyz": XYZ, "label": np.c_[LABELS, LABELS]}, None),
        (np.zeros(20, [("x", "f4"), ("y", "f4"), ("z", "f4"), ("label", "U8")]), None),
        (np.zeros(20, [("x", "f4"), ("y", "f4"), ("z", "f4"), ("label", "u1", 2)]), None),
    ],
)
def test_the_class_never_replaces_other_data_of_its_name(tmp_path, predict, arrays, field):
    if isinstance(arrays, dict):
        np.savez(path := tmp_path / "in.npz", **arrays)
    else:
        np.save(path := tmp_path / "in.npy", arrays)
    with pytest.raises(InputError, match=rf"in\.np.: '{field or 'label'}' holds.*--field"):
        predict(path, target := path.with_stem("out"), field=field)
    assert not target.exists()
    fields = predict(path, target, field="guess")
    assert_array_equal(np.load(target)["guess"], fields["label"])


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("save", [np.save, np.savez_compressed])
def test_memory_follows_the_chunk_and_not_the_file(tmp_path, monkeypatch, order, save):
    monkeypatch.setattr(cloud, "CHUNK_POINTS", 10_000)
    monkeypatch.setattr(zipfile.ZipExtFile, "MAX_SEEK_READ", 1 << 16)  # 16 MiB, which is more than this file
    table = np.ones((500_000, 3), order=order)
    save(path := tmp_path / ("in.npy" if save is np.save else "in.npz"), table)
    source = file_source(path)
    tracemalloc.start()
    total, (_, peak) = sum(chunk.xyz.sum() for chunk in source.chunks()), tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert total == table.size and peak < table.nbytes / 4


def test_an_archive_of_one_array_for_each_axis_with_gaps_in_a_field(tmp_path):
    ndvi = np.where(LABELS % 2, np.nan, 0.5)
    np.savez(path := tmp_path / "in.npz", NDVI=ndvi, Z=XYZ[:, 2], X=XYZ[:, 0], Y=XYZ[:, 1], pose=np.eye(4))
    np.testing.assert_equal([read_cloud(path).xyz, dict(read_cloud(path).fields)], [XYZ, {"ndvi": ndvi}])
