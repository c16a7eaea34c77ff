import numpy as np
import pytest

from pb_jax.errors import InputError
from pb_jax.io import PointCloud, array_source, checked, file_source, find_clouds
from pb_jax.io.fields import LazyFields

XYZ = np.zeros((2, 3))


def test_find_clouds(tmp_path):
    for name in ["b.LAZ", "a/c.ply", "a/notes.txt", "a/._c.ply", ".cache/d.las"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "same.laz").symlink_to(tmp_path / "b.LAZ")
    (tmp_path / "a/loop").symlink_to(tmp_path)
    assert find_clouds([tmp_path / "b.LAZ", tmp_path]) == [tmp_path / "a/c.ply", tmp_path / "b.LAZ"]


def test_side_files_are_left_out_of_a_folder(tmp_path, make_las, caplog):
    files = {
        "README.txt": "1 2 3",
        "notes.txt": "Flown on 12 03 2024\n",
        "index.csv": "tile,x,y,z\na.laz,1,2,3\nb.laz,4,5,6\n",
    }
    files |= {"extents.csv": "id,xmin,ymin,xmax,ymax\n1,0,0,9,9\n", "dem.asc": "ncols 3\n1 2 3\n", "scan.txt": "1 2 3"}
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    np.save(tmp_path / "weights.npy", np.ones(4))
    tile = make_las()
    assert find_clouds([tmp_path]) == [tile, tmp_path / "scan.txt"]
    assert ["extents.csv" in message for message in caplog.messages] == [True]


def test_a_doubtful_table_among_its_kind_is_kept_to_be_reported(tmp_path):
    (tmp_path / "a.txt").write_text("1 2 3")
    (tmp_path / "b.txt").write_text("1 2 3 4")
    assert find_clouds([tmp_path]) == [tmp_path / "a.txt", tmp_path / "b.txt"]


@pytest.mark.parametrize(
    ("name", "cause"), [("gone", "No such file"), ("", "holds no point clouds"), ("a.doc", "unsupported")]
)
def test_find_clouds_refuses(tmp_path, name, cause):
    (tmp_path / "a.doc").touch()
    (tmp_path / "README.txt").write_text("Tiles to follow")
    with pytest.raises(InputError, match=f"{tmp_path.name}.*{cause}"):
        find_clouds([tmp_path / name])


@pytest.mark.parametrize("name", ["a.las", "a.laz", "a.ply", "a.pcd", "a.e57", "a.npy", "a.npz", "a.csv"])
def test_missing_and_empty_files(tmp_path, refused, name):
    refused(tmp_path / name, "No such file")
    (tmp_path / name).touch()
    refused(tmp_path / name, "is empty")


def test_a_file_source_names_its_file_and_can_be_read_again(make_las):
    source = file_source(path := make_las())
    assert (source.name, source.files) == (str(path), (path,))
    assert [len(chunk) for _ in range(2) for chunk in source.chunks()] == [20, 20]


def test_arrays_get_canonical_names_and_types(small_chunks):
    fields = {"Classification": np.arange(10.0), "R": list(range(10))}
    first, last = array_source(PointCloud(np.ones((10, 3), np.float32), fields)).chunks()
    assert (len(first), first.xyz.dtype, first.fields["label"].dtype) == (7, np.float64, np.int32)
    assert {name: each.tolist() for name, each in last.fields.items()} == {
        "label": [7, 8, 9],
        "red": [7, 8, 9],
    }


def test_an_array_called_label_is_the_label():
    (chunk,) = array_source(PointCloud(XYZ, {"class": [1, 1], "label": [2, 2]})).chunks()
    assert (chunk.fields["label"][0], chunk.fields["extra_class"][0]) == (2, 1)


@pytest.mark.parametrize(
    ("xyz", "fields", "cause"),
    [
        (XYZ.T, {}, r"\[N, 3\], not \[3, 2\]"),
        (XYZ[:0], {}, "no points"),
        ([[0, 0, 0], [0]], {}, "differ in length"),
        ([[0, 0, 0], [0, np.nan, 0]], {}, "point 2 has a non-finite"),
        (XYZ, {"intensity": [1]}, r"'intensity' must have the shape \[2\]"),
        (XYZ, {"label": ["wall", "roof"]}, "must hold numbers"),
        (XYZ, {"label": [1, np.inf]}, "point 2 has the label inf"),
        (XYZ, {"class": [1, 1], "labels": [1, 1]}, "could each hold"),
    ],
)
def test_bad_arrays(xyz, fields, cause):
    with pytest.raises(InputError, match=f"^scan: .*{cause}"):
        list(array_source(PointCloud(xyz, fields), "scan").chunks())


def test_checks_skip_empty_chunks_and_leave_other_fields_undecoded():
    fields = LazyFields({"label": lambda: np.array([1.0, np.nan]), "costly": lambda: pytest.fail("decoded")})
    (chunk,) = checked("scan", [PointCloud(XYZ[:0]), PointCloud(XYZ, fields)])
    assert "costly" in chunk.fields
    assert chunk.fields["label"].tolist() == [1, -1]
