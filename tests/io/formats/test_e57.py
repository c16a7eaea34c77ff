import laspy
import numpy as np
import pytest
from numpy.testing import assert_allclose

from pb_jax.errors import InputError
from pb_jax.io import check_writable, read_cloud

ALONG_X = {"cartesianX": np.arange(10.0), "cartesianY": np.zeros(10), "cartesianZ": np.zeros(10)}


def test_each_scan_is_moved_by_its_pose(make_e57, small_chunks):
    # A quarter turn about z, with the entries in an unusual order.
    pose = {"translation": {"z": 3, "y": 5e6, "x": 5e5}, "rotation": {"x": 0, "y": 0, "z": 0.5**0.5, "w": 0.5**0.5}}
    cloud = read_cloud(make_e57((ALONG_X, {}), (ALONG_X, {"pose": pose})))
    expected = [[x, 0, 0] for x in range(10)] + [[5e5, 5e6 + y, 3] for y in range(10)]
    assert_allclose(cloud.xyz, expected, rtol=0, atol=1e-9)
    assert cloud.fields["scan_index"].tolist() == [0] * 10 + [1] * 10


def test_spherical_points_and_rays_without_an_echo(make_e57):
    columns = {"sphericalRange": [2.0, 0, 4], "sphericalAzimuth": [np.pi / 2, 0, 0]}
    columns |= {"sphericalElevation": [0, 0, np.pi / 6], "sphericalInvalidState": [0, 2, 0], "returnIndex": [0, 0, 1]}
    cloud = read_cloud(make_e57(({name: np.array(each) for name, each in columns.items()}, {})))
    assert_allclose(cloud.xyz, [[0, 2, 0], [12**0.5, 0, 2]], atol=1e-12)
    assert cloud.fields["return_number"].tolist() == [1, 2]


def test_colours_agree_whatever_their_depth(make_e57):
    def scan(full, **others):
        limits = {"colorLimits": {"colorRedMinimum": 0, "colorRedMaximum": full}}
        return ALONG_X | {"colorRed": np.arange(10) * (full // 15)} | others, limits

    fields = read_cloud(make_e57(scan(255, intensity=np.ones(10)), scan(65535))).fields
    assert fields["red"].tolist() == [4369 * step for step in range(10)] * 2
    assert_allclose(fields["intensity"], [1] * 10 + [np.nan] * 10)  # the second scan has none


def lit(high):
    limits = {"intensityLimits": {"intensityMinimum": -high, "intensityMaximum": high}}
    return ALONG_X | {"intensity": np.linspace(-high, high / 2, 10)}, limits


def test_intensities_are_scaled_by_each_scans_limits(make_e57):
    fields = read_cloud(make_e57(lit(1), lit(2047))).fields
    assert_allclose(fields["intensity"], np.tile(np.linspace(0, 0.75, 10), 2), atol=1e-6)


def test_a_scan_without_colour_leaves_the_others_theirs(make_e57):
    colour = {f"color{name}": np.full(10, 500) for name in ("Red", "Green", "Blue")}
    assert read_cloud(make_e57((ALONG_X, {}), (ALONG_X | colour, {}))).fields["blue"].tolist() == [0] * 10 + [500] * 10


def test_a_copy_has_the_coordinate_system_and_16_bit_intensity(make_e57, predict, tmp_path):
    predict(make_e57(lit(1), crs="EPSG:32631"), tmp_path / "out.laz")
    copy = laspy.read(tmp_path / "out.laz")
    assert copy.header.parse_crs().name == "WGS 84 / UTM zone 31N"
    assert_allclose(copy.intensity, np.linspace(0, 0.75, 10) * 65535, atol=0.51)


def test_it_cannot_be_written(make_e57):
    with pytest.raises(InputError, match=r"write \.las, \.laz or \.ply"):
        check_writable(path := make_e57((ALONG_X, {})), path.with_stem("out"), [2])
