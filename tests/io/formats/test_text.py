import numpy as np
import pytest
from numpy.testing import assert_allclose

from pb_jax.errors import InputError
from pb_jax.io import ReadOptions, read_cloud, write_labelled

XYZ = [[500000.25, 5000000.5, -1.75], [500001.25, 5000001.5, 2]]


@pytest.fixture
def text(tmp_path):
    def write(content, name="in.txt"):
        (tmp_path / name).write_bytes(content.encode("utf-8", "surrogateescape"))
        return tmp_path / name

    return write


def copied(path, **keywords):
    def sixes(rows):
        return {"label": np.full(rows.stop - rows.start, 6), "confidence": np.full(rows.stop - rows.start, 0.5)}

    write_labelled(path, target := path.with_stem("out"), sixes, [6], options=ReadOptions(**keywords))
    return target


@pytest.mark.parametrize("seed", range(60))
def test_any_mix_of_spellings(text, small_chunks, seed):
    rng = np.random.default_rng(seed)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    separator, quote, end = pick(",", ", ", ";", "\t", "|", " ", "   "), pick("", "", '"'), pick("\n", "\r\n", "\r")
    mark = pick(".", ",") if quote or "," not in separator else "."
    table = np.round(rng.uniform(-1e6, 1e6, (rng.integers(2, 30), 3)), 3)
    tail = pick("", separator)
    rows = [separator.join(f"{quote}{each}{quote}".replace(".", mark) for each in row) + tail for row in table]
    rows.insert(rng.integers(len(rows)), pick("", " ", "# a remark"))
    names = pick("X Y Z", "x y z", "//X Y Z", "Easting Northing Elevation", "X[m] Y[m] Z[m]", "")
    head = [pick("", "Survey of H\udcf6he 12 in 2024"), separator.join(names.split()), pick("", str(len(table)))]
    path = text(pick("", "\ufeff") + end.join([*filter(None, head), *rows]) + pick("", end))
    assert read_cloud(path).xyz.tolist() == table.tolist()
    after = read_cloud(copied(path))
    assert after.xyz.tolist() == table.tolist()
    assert (set(after.fields["label"]), set(after.fields["confidence"])) == ({6}, {0.5})


def test_columns_are_found_by_name_and_words_are_left_alone(text):
    rows = ['P1,"oak, old",-1.75,5000000.5,500000.25,5,9', 'P2,"",2,5000001.5,500001.25,,NA']
    cloud = read_cloud(path := text("\n".join(["id,note,Z,Y,X,Classification,Height", *rows, ""]), "in.csv"))
    assert cloud.xyz.tolist() == XYZ
    np.testing.assert_equal(dict(cloud.fields), {"label": [5, -1], "height": [9, np.nan]})
    assert copied(path).read_text().splitlines() == [
        "id,note,Z,Y,X,Classification,Height,confidence",
        'P1,"oak, old",-1.75,5000000.5,500000.25,6,9,0.5',
        'P2,"",2,5000001.5,500001.25,6,NA,0.5',
    ]


def test_a_copy_keeps_the_spelling_and_names_its_columns(text):
    path = text("\ufeffH\udcf6he\r\n7;1,50;2,0;3\r\n\r\n8;4;5;6e0\r\n")
    assert copied(path, columns=["_", "x", "y", "z"]).read_bytes() == (
        b"\xef\xbb\xbf# _;x;y;z;label;confidence\r\nH\xf6he\r\n7;1,50;2,0;3;6;0,5\r\n\r\n8;4;5;6e0;6;0,5\r\n"
    )


@pytest.mark.parametrize(
    ("name", "row", "fields"),
    [
        ("a.xyz", "1.5 2 3 200 100 50", ["red", "green", "blue"]),
        ("a.xyz", "1.5 2 3 0 0.6 -0.8", ["nx", "ny", "nz"]),
        ("a.pts", "1.5 2 3 -900", ["intensity"]),
        ("a.pts", "1.5 2 3 -900 1 2 3", ["intensity", "red", "green", "blue"]),
    ],
)
def test_conventions_without_a_header(text, name, row, fields):
    assert list(read_cloud(text(row, name)).fields) == fields


def test_joined_scans_repeat_their_count_and_header(text, small_chunks):
    path = text("x y z\n2\n1 1 1\n2 2 2\nx y z\n1\n3 3 3\n", "in.pts")
    assert read_cloud(copied(path)).xyz[:, 0].tolist() == [1, 2, 3]


def test_a_stray_value_after_a_complete_row_is_passed_over(text):
    assert read_cloud(text("x,y,z\n1.5,2.5,3.5,27\n1,2,3\n4,5,6\n")).xyz[0].tolist() == [1.5, 2.5, 3.5]


def test_a_field_whose_gap_outlasts_the_first_lines_is_still_read(text):
    cloud = read_cloud(text("x,y,z,Intensity,note\n" + "1,2,3,,\n" * 1200 + "4,5,6,70,oak\n"))
    np.testing.assert_equal(dict(cloud.fields), {"intensity": [np.nan] * 1200 + [70]})


@pytest.mark.parametrize("suffix", [".ply", ".laz"])
def test_a_column_named_in_latin_1_can_go_into_another_format(text, predict, suffix):
    path = text("x;y;z;Gr\udcfcn\n1,5;2;3;0,25\n")
    predict(path, target := path.with_suffix(suffix))
    assert read_cloud(target).fields["gr\ufffdn"].tolist() == [0.25]


def test_units_in_the_header_are_converted(text):
    path = text("X (usft),Y (usft),Z [mm]\n3937,0,1000\n")
    assert_allclose(read_cloud(path).xyz, [[1200, 0, 1]])
    assert "3937,0,1000" in copied(path).read_text()
    assert_allclose(read_cloud(text("X (ft),Y (ft),Z\n10,0,100\n")).xyz, [[3.048, 0, 30.48]])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("1 1.5 2.5 3.5\n", "what the 4 columns.*--columns x,y,z,_"),
        ("1.5 2.5 3.5 900 1 2\n", "what the 6 columns.*--columns"),
        ("1,50,2,75,3,99\n", "what the 6 columns.*--columns"),
        ("Rechts Hoch Tief\n1 2 3\n", "has no column x.*--columns"),
        ("x,y,z\n1,5,2,5,3,5\n", "3 names, but the rows have 6.*--columns"),
        ("x y z x\n1 2 3 4\n", "two columns x.*--columns"),
        ("x y z[fathom]\n1 2 3\n", "'fathom' is unknown.*--columns"),
        ("x y z class label\n1 2 3 4 5\n", "could each hold.*--columns"),
        ("x y z class\n1 2 3 roof\n", "line 2.*roof.*--columns"),
        ("lon,lat,z\n4.9,52.3,1\n", "degrees.*reproject"),
        ("x;y;z\n1,5;2,5;3,5\n1.234;2,5;3,5\n", "line 3.*1234,5"),
        ("x,y,z\n1.5,2.5,3.5\n1.5,2.5,3.5\n1,5,2.5,3.5\n", "line 4"),
        ("x,y,z\n1,2,3\n1,,3\n", "line 3"),
        ("1 2 x\n1 2 3\n", "line 1"),
        ("1 2 3\n" * 20 + "1 2\n", "line 21"),
        ("3\n1 2 3\n4 5 6\n7 8 9\n1 1 1\n", "promises 3 points, but it holds 4"),
        ("9000000000000\n1 2 3\n", "promises 9000000000000 points"),
        ("1.10 2.20 3.30\n1.10 2.20 3.31\n1.10 2.20 3.3", "inside the last number"),
        ("Corner:\n1 2 3\nFlown in May\nby plane\n", "prose"),
        ("P1,1.5,2.5,3.5\n", "what the 3 columns.*--columns"),
        ("x,y,z\n#VALUE!,2,3\n1,2,3\n", "line 2"),
        ("Notes\n", "three numbers"),
        ("ncols 3\nnrows 1\n1 2 3\n", "raster"),
        ("1\0 \0" * 5, "UTF-8"),
        pytest.param("1 2 3\n" * 2000 + "1 " * 600_000, "line is longer", id="endless line"),
    ],
)
def test_what_is_doubtful_is_refused(text, refused, small_chunks, content, cause):
    refused(text(content), cause)


@pytest.mark.parametrize(
    ("columns", "cause"), [("x y z", "has 3 names, but the file has 4"), ("x y _ _", "no z"), ("x y z X", "x twice")]
)
def test_bad_columns(text, columns, cause):
    with pytest.raises(InputError, match=cause):
        read_cloud(text("1 2 3 4\n"), columns.split())


def test_columns_override_the_header(text):
    cloud = read_cloud(text("a b c d e\n1 2 3 4 5\n"), ["_", "Y", "X", "Z", "class"])
    assert (cloud.xyz.tolist(), dict(cloud.fields)) == ([[3, 2, 4]], {"label": [5]})
