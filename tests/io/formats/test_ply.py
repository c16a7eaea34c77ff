import struct

import meshio
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pb_jax.errors import InputError
from pb_jax.io import file_source, read_cloud

ENCODINGS = ["ascii", "binary_little_endian", "binary_big_endian"]
XYZ = np.arange(30).reshape(10, 3) * 0.001 + [5e5, 5e6, 0]
FACES = [[0, 1, 2], [1, 2, 3], [2, 3, 4], [3, 4, 5, 6], [7, 8, 9]]


def mesh(path, encoding, faces_first=False):
    def row(form, *values):
        if encoding == "ascii":
            return " ".join(map(str, values)).encode() + b"\n"
        return struct.pack((">" if "big" in encoding else "<") + form, *values)

    vertex = "element vertex 10\n" + "".join(f"property double {axis}\n" for axis in "xyz")
    vertex += "property uchar class\nproperty float confidence\n"
    parts = [
        (vertex, [row("dddBf", *point, index, index / 4) for index, point in enumerate(XYZ)]),
        (
            "element face 5\nproperty list uchar int vertex_indices\n",
            [row(f"B{len(face)}i", len(face), *face) for face in FACES],
        ),
    ][:: -1 if faces_first else 1]
    header = f"ply\nformat {encoding} 1.0\ncomment relevé\n{parts[0][0]}{parts[1][0]}end_header\n"
    path.write_bytes(b"".join([header.encode(), *parts[0][1], *parts[1][1]]))
    return path


def text(path, properties, *rows):
    lines = ["ply", "format ascii 1.0", f"element vertex {len(rows)}"]
    lines += [f"property {each}" for each in ["float x", "float y", "float z", *properties]]
    path.write_text("\n".join([*lines, "end_header", *rows, ""]))
    return path


@pytest.fixture
def path(tmp_path):
    return tmp_path / "in.ply"


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("faces_first", [False, True])
def test_a_mesh_is_read_and_copied(path, predict, small_chunks, encoding, faces_first):
    assert [len(chunk) for chunk in file_source(mesh(path, encoding, faces_first)).chunks()] == [7, 3]
    cloud = read_cloud(path)
    assert_array_equal(cloud.xyz, XYZ)
    assert_array_equal(cloud.fields["label"], range(10))
    assert cloud.fields["confidence"].dtype.isnative

    once, twice = path.with_stem("once"), path.with_stem("twice")
    predict(path, once)
    fields = predict(once, twice, codes=(1, 255))
    after = read_cloud(twice)
    expected = {"label": fields["label"], "confidence": np.arange(10) / 4}
    expected |= {"predicted_confidence": fields["confidence"], "boundary": fields["boundary"]}
    np.testing.assert_equal(dict(after.fields), expected)
    assert_array_equal(after.xyz, XYZ)
    added = b"property float scalar_predicted_confidence\nproperty float scalar_boundary\n"
    before_head, after_head = (each.read_bytes().split(b"end_header")[0] for each in (path, twice))
    assert after_head.replace(added, b"") == before_head


@pytest.mark.parametrize("binary", [False, True])
def test_meshio_finds_faces_and_labels_in_a_copy(path, predict, binary):
    faces = np.array(FACES[:3], np.int32)
    meshio.write(path, meshio.Mesh(XYZ, [("triangle", faces)], {"nx": XYZ[:, 2]}), binary=binary)
    fields = predict(path, target := path.with_stem("out"))
    after = meshio.read(target)
    assert_array_equal(after.points, XYZ)
    assert_array_equal(after.cells[0].data, faces)
    assert_array_equal(after.point_data["nx"], XYZ[:, 2])
    for name, values in fields.items():
        assert_array_equal(after.point_data[f"scalar_{name}"], values)


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_narrow_label_type_is_widened(path, predict, encoding):
    labels = predict(mesh(path, encoding), target := path.with_stem("out"), codes=(-1, 300))["label"]
    assert b"property int class\n" in target.read_bytes()
    assert_array_equal(read_cloud(target).fields["label"], labels)


@pytest.mark.parametrize("name", ["class", "Classification", "LABEL", "scalar_Classification", "sem_class"])
def test_label_names(path, name):
    labels = read_cloud(text(path, [f"float {name}"], "0 0 0 65.000", "0 0 1 nan")).fields["label"]
    assert labels.dtype.kind == "i"
    assert labels.tolist() == [65, -1]


def test_other_names(path):
    stored = ["r", "diffuse_green", "Blue", "scalar_ReturnNumber", "Number_Of_Returns", "scalar_Intensity"]
    fields = read_cloud(text(path, [f"uchar {name}" for name in stored], "0 0 0 1 2 3 4 5 6")).fields
    names = ["red", "green", "blue", "return_number", "number_of_returns", "intensity"]
    assert [fields[name].item() for name in names] == [1, 2, 3, 4, 5, 6]


def test_untidy_text_keeps_its_digits(path):
    text(path, [], "500000.001\t5000000.002   3e0", "1 2 3")
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b" \r\n\r\n").rstrip())
    assert read_cloud(path).xyz.tolist() == [[500000.001, 5000000.002, 3], [1, 2, 3]]


@pytest.mark.parametrize(
    ("properties", "rows", "cause"),
    [
        ([], [], "no points"),
        (["int class", "int label"], ["0 0 0 1 2"], "'class' and 'label' could each"),
        (["list uchar int seen"], ["0 0 0 0"], "'seen' is a list"),
        (["half h"], ["0 0 0 0"], "line 7 is not a PLY header line"),
        ([], ["0 0 0"] * 8 + ["0,5 0 0", "0 0 0"], "point 9 should be 3 numbers.*0,5"),
        ([], ["0 0 0", "0 0", "0 0 0"], "point 2 should be 3 numbers"),
        ([], ["0 0 0 0"], "point 1 should be 3 numbers"),
        ([], ["0 0 0\n1 1 1"], "more rows than the header declares"),
        (["uchar class"], ["0 0 0 300"], "point 1 has label = 300"),
    ],
)
def test_bad_text(path, refused, small_chunks, properties, rows, cause):
    refused(text(path, properties, *rows), cause)


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (b"ply\n", b"LASF", "not a PLY"),
        (b"double z", b"double h", "have no z"),
        (b"format", b"comment", "no 'format' line"),
        (b"vertex 10", b"vertex 9000000000000", "promises 9000000000000 points"),
    ],
)
def test_a_bad_header(path, refused, encoding, old, new, cause):
    path.write_bytes(mesh(path, encoding).read_bytes().replace(old, new))
    refused(path, cause)


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_file_cut_anywhere_is_refused(path, refused, encoding):
    data = mesh(path, encoding).read_bytes()
    for size in [*range(4, len(data) - 80, 11), *range(len(data) - 80, len(data) - 1)]:
        path.write_bytes(data[:size])
        refused(path, "cut off")


@pytest.mark.parametrize(
    ("row", "cause"), [("0 inf 0 1", "point 9 has a non-finite"), ("0 0 0 1.5", "point 9 has the label 1.5")]
)
def test_bad_values_are_named_by_point(path, small_chunks, row, cause):
    with pytest.raises(InputError, match=cause):
        read_cloud(text(path, ["float label"], *["0 0 0 1"] * 8, row))


def test_a_cut_inside_the_last_number_shows_where_decimals_are_padded(path, refused):
    data = text(path, [], "0.10 0.20 0.30", "0.10 0.20 0.31", "0.10 0.20 10.32").read_bytes()
    for missing in range(2, 6):
        path.write_bytes(data[:-missing])
        refused(path, "inside the last number")


def test_binary_points_beyond_the_count_are_not_dropped(path, refused):
    data = mesh(path, "binary_little_endian", faces_first=True).read_bytes()
    path.write_bytes(data.replace(b"vertex 10", b"vertex 9"))
    refused(path, "29 bytes more")
