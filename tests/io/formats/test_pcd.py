import struct

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pb_jax.io import read_cloud

pypcd4 = pytest.importorskip("pypcd4")
ENCODINGS = ["ascii", "binary", "binary_compressed"]


def depth_image(path, encoding):
    """Two rows of five pixels, of which the second is a hole, with a packed colour and a vector field."""
    records = np.zeros(10, [("x", "<f4"), ("y", "<f4"), ("z", "<f4"), ("rgb", "<f4"), ("moments", "<i2", 2)])
    records["x"], records["moments"] = np.arange(10), np.arange(20).reshape(10, 2)
    records["rgb"], records["z"][1] = np.uint32(0x102030).view("f4"), np.nan
    header = "# a remark\nVERSION .7\nFIELDS x y z rgb moments\nSIZE 4 4 4 4 2\nTYPE F F F F I\nCOUNT 1 1 1 1 2\n"
    header += f"WIDTH 5\nHEIGHT 2\nVIEWPOINT 1 2 3 1 0 0 0\nPOINTS 10\nDATA {encoding}\n"
    by_field = b"".join(records[name].tobytes() for name in records.dtype.names)
    packed = pytest.importorskip("lzf").compress(by_field, 1000)
    bodies = {
        "ascii": "".join(f"{x} {y} {z} {rgb} {a} {b}\n" for x, y, z, rgb, (a, b) in records.tolist()).encode(),
        "binary": records.tobytes() + bytes(100),  # PCL pads to a page
        "binary_compressed": struct.pack("<II", len(packed), len(by_field)) + packed,
    }
    path.write_bytes(header.encode() + bodies[encoding])
    return path


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_holes_are_passed_over_and_stay_in_a_copy(tmp_path, predict, small_chunks, encoding):
    cloud = read_cloud(path := depth_image(tmp_path / "in.pcd", encoding))
    real = np.delete(np.arange(10), 1)
    assert_array_equal(cloud.xyz[:, 0], real)
    assert_array_equal(cloud.fields["moments_1"], 2 * real + 1)
    assert [cloud.fields[name][0] for name in ("red", "green", "blue")] == [0x10, 0x20, 0x30]

    fields = predict(path, target := tmp_path / "out.pcd")
    after = pypcd4.PointCloud.from_path(target)
    assert (after.metadata.width, after.metadata.height, after.metadata.viewpoint[:3]) == (5, 2, (1, 2, 3))
    assert_array_equal(after.pc_data["x"], np.arange(10))
    assert_array_equal(after.pc_data["label"], np.insert(fields["label"], 1, 0))
    assert_array_equal(after.pc_data["boundary"][real], fields["boundary"])


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({b"WIDTH 5": b"WIDTH 5000000000", b"POINTS 10": b"POINTS 10000000000"}, "promises 10000000000 points"),
        ({b"POINTS 10": b"POINTS 9"}, "grid of 5 × 2"),
        ({b"x y z": b"x y h"}, "no z"),
        ({b"SIZE 4 4": b"SIZE 4"}, "the same fields"),
        ({b"F F I": b"F F Q"}, "not valid.*type"),
        ({b"1 1 2\n": b"1 1 2000000000\n"}, "limit of 1024"),
    ],
)
def test_a_bad_header(tmp_path, refused, encoding, changes, cause):
    path = depth_image(tmp_path / "in.pcd", encoding)
    for old, new in changes.items():
        path.write_bytes(path.read_bytes().replace(old, new, 1))
    refused(path, cause)


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_missed_rays_and_gaps_are_copied_point_for_point(tmp_path, predict, make_file, small_chunks, encoding):
    x, gappy = np.tile(np.float32([1, 0, np.nan, 0, 2]), 8), np.tile(np.float32([np.nan, 3, 4, 5, 6]), 8)
    path, real = make_file(f"{encoding}.pcd", {"x": x, "y": x, "z": x, "intensity": gappy}), ~np.isnan(x)
    cloud = read_cloud(path)
    assert_array_equal(cloud.xyz.T, [x[real]] * 3)
    assert_array_equal(cloud.fields["intensity"], gappy[real])
    fields = predict(path, target := tmp_path / "out.pcd")
    after = pypcd4.PointCloud.from_path(target).pc_data
    assert_array_equal([after["z"], after["intensity"]], [x, gappy])
    assert_array_equal(after["label"][real], fields["label"])


def test_a_copy_keeps_comments_and_padding(tmp_path, predict):
    header = "# Höhe\nFIELDS x y z _\nSIZE 4 4 4 1\nTYPE F F F U\nCOUNT 1 1 1 4\nWIDTH 1\nPOINTS 1\nDATA binary\n"
    (path := tmp_path / "in.pcd").write_bytes(b"\xef\xbb\xbf" + header.encode() + np.float32([1, 2, 3, 0]).tobytes())
    predict(path, target := tmp_path / "out.pcd", codes=[6], extras=[])
    assert target.read_bytes().startswith("# Höhe\nVERSION 0.7\nFIELDS x y z _ label\nSIZE 4 4 4 1 4\n".encode())
    assert (read_cloud(target).xyz.tolist(), dict(read_cloud(target).fields)) == ([[1, 2, 3]], {"label": [6]})
