import laspy
import meshio
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pb_jax.errors import InputError
from pb_jax.io import PointCloud, check_writable, read_cloud, write_cloud, write_labelled

XYZ = np.random.default_rng(0).random((20, 3)) * 1000 + [5e5, 5e6, 0]
COUNTS = np.arange(20)
FIELDS = {"label": COUNTS * 10, "height": COUNTS / 3}
FIELDS |= {"intensity": COUNTS * 100.0, "return_number": COUNTS % 4, "edge": COUNTS > 5}


@pytest.mark.parametrize("suffix", [".las", ".laz", ".ply"])
def test_a_new_file_keeps_precision_and_fields(tmp_path, small_chunks, suffix):
    write_cloud(path := tmp_path / "new" / f"a{suffix}", PointCloud(XYZ, FIELDS))
    cloud = read_cloud(path)
    theirs = meshio.read(path).points if suffix == ".ply" else laspy.read(path).xyz
    assert_array_equal(cloud.xyz, theirs)
    assert_allclose(cloud.xyz, XYZ, rtol=0, atol=0 if suffix == ".ply" else 5.1e-5)
    for name, values in FIELDS.items():
        assert_array_equal(cloud.fields[name], values)


def test_whole_colours_become_bytes_in_ply(tmp_path):
    write_cloud(tmp_path / "a.ply", PointCloud(XYZ, {"red": COUNTS * 10.0}))
    assert_array_equal(read_cloud(tmp_path / "a.ply").fields["red"], (COUNTS * 10).astype(np.uint8), strict=True)


@pytest.mark.parametrize("extent", [0, 1e-2, 1e7])
def test_the_las_scale_suits_the_extent(tmp_path, extent):
    xyz = np.random.default_rng(0).random((20, 3)) * extent + 45.5
    write_cloud(tmp_path / "a.las", PointCloud(xyz))
    assert_allclose(read_cloud(tmp_path / "a.las").xyz, xyz, rtol=0, atol=max(extent * 1e-9, 1e-8))


@pytest.mark.parametrize(
    ("values", "stored"),
    [([0, 200], [0, 51400]), ([0.2, 1], [13107, 65535]), ([0, 300], [0, 300]), ([np.nan, 255], [0, 65535])],
)
def test_las_colours_have_16_bits(tmp_path, values, stored):
    write_cloud(tmp_path / "a.las", PointCloud(XYZ[:2], dict.fromkeys(["red", "green", "blue"], np.array(values))))
    assert laspy.read(tmp_path / "a.las").green.tolist() == stored


@pytest.mark.parametrize(
    ("values", "stored"), [([0.2, 1], [13107, 65535]), ([-2048, 2047], [0, 65535]), ([np.nan, 900.4], [0, 900])]
)
def test_an_intensity_that_las_would_round_is_scaled_and_also_kept(tmp_path, values, stored):
    write_cloud(tmp_path / "a.las", PointCloud(XYZ[:2], {"intensity": np.array(values)}))
    fields = read_cloud(tmp_path / "a.las").fields
    assert_array_equal([fields["intensity"], fields["extra_intensity"]], [stored, values])


@pytest.mark.parametrize(("name", "time", "adjusted"), [("Scan Angle", 3.9e8, 1), ("ScanAngleRank", 4e5, 0)])
def test_times_and_angles_get_their_las_encoding(tmp_path, predict, name, time, adjusted):
    (tmp_path / "a.csv").write_text(f"X,Y,Z,GpsTime,{name}\n1.5,2,3,{time},-20\n2.5,3,4,{time},7.5\n")
    predict(tmp_path / "a.csv", tmp_path / "b.laz")
    write_cloud(tmp_path / "c.laz", read_cloud(tmp_path / "b.laz"))
    for copy in map(laspy.read, [tmp_path / "b.laz", tmp_path / "c.laz"]):
        assert (copy.header.global_encoding.gps_time_type, copy.gps_time[0]) == (adjusted, time)
        assert_allclose(copy.scan_angle * 0.006, [-20, 7.5], atol=0.003)


@pytest.mark.parametrize(
    ("name", "fields", "cause"),
    [
        ("a.las", {"label": COUNTS - 1}, "not -1"),
        ("a.las", {"n" * 33: COUNTS}, "32 bytes"),
        ("a.ply", {"label": COUNTS << 32}, "32 bits"),
        ("a.xyz", {}, "unsupported"),
    ],
)
def test_write_cloud_refuses(tmp_path, name, fields, cause):
    with pytest.raises(InputError, match=cause):
        write_cloud(tmp_path / name, PointCloud(XYZ, fields))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("source", "target"), [("a.laz", "b.ply"), ("a.ply", "b.laz")])
def test_conversion(tmp_path, predict, small_chunks, source, target):
    write_cloud(tmp_path / source, PointCloud(XYZ, {**FIELDS, "confidence": COUNTS}))
    fields = predict(tmp_path / source, tmp_path / target, codes=(2, 200))
    fields |= {"predicted_confidence": fields["confidence"], "confidence": COUNTS}
    cloud = read_cloud(tmp_path / target)
    assert_allclose(cloud.xyz, XYZ, rtol=0, atol=5.1e-5)
    for name, values in (FIELDS | fields).items():
        assert_array_equal(cloud.fields[name], values)


@pytest.mark.parametrize("name", ["in.las", "soft.las", "hard.las", "new/../in.las"])
def test_the_input_is_never_overwritten(make_las, predict, tmp_path, name):
    data = (source := make_las()).read_bytes()
    (tmp_path / "soft.las").symlink_to(source)
    (tmp_path / "hard.las").hardlink_to(source)
    with pytest.raises(InputError, match="would overwrite the input"):
        predict(source, tmp_path / name)
    assert source.read_bytes() == data


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("a.txt", "unsupported"),
        ("a.COPC.laz", r"pdal translate \S*/a\.laz"),
        ("dir.las", "is a folder"),
        ("in.las/a.las", "not a folder"),
    ],
)
def test_unusable_targets(make_las, tmp_path, name, cause):
    (tmp_path / "dir.las").mkdir()
    with pytest.raises(InputError, match=cause):
        check_writable(make_las(), tmp_path / name, [2])


@pytest.mark.parametrize(("late", "cause"), [([64] * 7, "not among the codes"), ([2], "one value a point")])
def test_a_failure_halfway_keeps_the_earlier_output(make_las, tmp_path, small_chunks, late, cause):
    source, target = make_las(), tmp_path / "out.laz"
    target.write_bytes(b"earlier")
    with pytest.raises(ValueError, match=cause):
        write_labelled(source, target, lambda rows: {"label": late if rows.start else [2] * 7}, [2])
    assert target.read_bytes() == b"earlier"
    assert set(tmp_path.iterdir()) == {source, target}


def test_a_conversion_replaces_only_an_earlier_prediction(tmp_path, predict):
    own = COUNTS.astype(np.float32) / 4
    meshio.write(tmp_path / "scan.ply", meshio.Mesh(XYZ, [], {"confidence": own}))
    np.savez(tmp_path / "scan.npz", xyz=XYZ, confidence=own)
    for source in (tmp_path / "scan.ply", tmp_path / "scan.npz"):
        fields = predict(source, tmp_path / "a.laz")
        after = read_cloud(tmp_path / "a.laz").fields
        assert_array_equal([after["confidence"], after["predicted_confidence"]], [own, fields["confidence"]])
    for source, target, codes in (("a.laz", "b.ply", (1, 2)), ("b.ply", "c.las", (1, 2, 3, 4))):
        fields = predict(tmp_path / source, tmp_path / target, codes, extras=["boundary"])
        assert_array_equal(read_cloud(tmp_path / target).fields["boundary"], fields["boundary"])
