import struct
from itertools import pairwise

import laspy
import numpy as np
import pytest
from laspy import VLR
from numpy.testing import assert_allclose, assert_array_equal
from pyproj import CRS, Geod, Transformer

from pb_jax.errors import InputError
from pb_jax.io import PointCloud, ReadOptions, array_source, file_source, read_cloud, write_cloud

FOOT, US_FOOT = 0.3048, 1200 / 3937
XYZ = np.random.default_rng(0).random((20, 3)) * 100
UTM = XYZ + np.array([[5e5, 5e6, 0]])


def wkt(text, version=None):
    return VLR("LASF_Projection", 2112, "", (CRS(text).to_wkt(version) if version else text).encode() + b"\0")


def geotiff(keys):
    rows = [(1, 1, 0, len(keys))] + [(key, 34736 if key == 3077 else 0, 1, value) for key, value in keys.items()]
    return VLR("LASF_Projection", 34735, "", np.array(rows, "<u2").tobytes())


def nested(unit):
    vertical = f',VERTCS["h",VERT_DATUM["d",2005],UNIT["{unit}",1.0],AXIS["Up",UP]]]'
    return wkt(CRS("EPSG:2903").to_wkt("WKT1_GDAL")[:-1] + vertical)


@pytest.mark.parametrize(
    ("records", "horizontal", "vertical"),
    [
        ([], 1, 1),
        ([wkt("''")], 1, 1),
        ([wkt("EPSG:2154", "WKT1_GDAL")], 1, 1),
        ([wkt("EPSG:2992", "WKT1_GDAL")], FOOT, FOOT),
        ([wkt("EPSG:2903+5703", "WKT1_ESRI")], US_FOOT, 1),
        ([wkt("EPSG:2991+6360", "WKT2_2019")], 1, US_FOOT),
        ([nested("metre")], US_FOOT, 1),
        ([nested("US survey foot")], US_FOOT, US_FOOT),
        ([geotiff({1024: 1, 2048: 4269, 3072: 2903})], US_FOOT, US_FOOT),
        ([geotiff({3072: 2903, 4096: 5703})], US_FOOT, 1),
        ([geotiff({3072: 26910, 3076: 9002, 4096: 5703, 4099: 9003})], FOOT, US_FOOT),
        ([geotiff({2048: 4269, 3072: 32767, 3076: 9005})], 0.3047972654, 0.3047972654),
        ([geotiff({3076: 32767, 3077: 0}), VLR("LASF_Projection", 34736, "", struct.pack("<d", 2))], 2, 2),
        ([geotiff({4099: 9001}), wkt("EPSG:2992", "WKT1_GDAL")], FOOT, 1),
    ],
)
def test_points_and_bounds_come_in_metres(make_las, records, horizontal, vertical):
    path = make_las(vlrs=records)
    expected = laspy.read(path).xyz * np.array([[horizontal, horizontal, vertical]])
    assert_allclose(read_cloud(path).xyz, expected, rtol=1e-12)


def test_copies_keep_the_files_own_coordinates(make_las, predict):
    source = make_las(point_format=6, evlrs=[wkt("EPSG:2992", "WKT1_GDAL")])
    assert_array_equal(read_cloud(source).xyz, laspy.read(source).xyz * FOOT)
    predict(source, laz := source.with_name("out.laz"))
    predict(source, ply := source.with_name("out.ply"))
    assert_array_equal([laspy.read(laz).xyz, read_cloud(ply, units="m").xyz], [laspy.read(source).xyz] * 2)
    assert_array_equal(read_cloud(ply).xyz, read_cloud(source).xyz)


@pytest.mark.parametrize("header", ["x_ft y_ft z_ft", "x_usft y_usft z_m", "x_m y_m z_ft", "x_mm y_mm z_mm"])
def test_the_unit_survives_a_chain_of_formats(tmp_path, predict, header):
    np.savetxt(first := tmp_path / "a.txt", XYZ, header=header)
    for source, target in pairwise([first, tmp_path / "b.laz", tmp_path / "c.ply", tmp_path / "d.las"]):
        predict(source, target)
        assert_allclose(read_cloud(target).xyz, read_cloud(first).xyz, atol=1e-4)
    assert_allclose(laspy.read(target).xyz, XYZ, atol=1e-4)


def test_a_unit_that_cannot_be_recorded_is_reported(tmp_path, predict, caplog):
    np.save(tmp_path / "a.npy", XYZ)
    predict(tmp_path / "a.npy", tmp_path / "b.laz", up="y", units="m,ft")
    assert "b.laz: LAS cannot record" in caplog.text


def test_given_units_and_axes_override_the_file(make_las):
    path = make_las(vlrs=[wkt("EPSG:4326", "WKT1_GDAL")])
    x, y, z = laspy.read(path).xyz.T
    assert_allclose(read_cloud(path, up="Y", units="Feet, metres").xyz.T, [x * FOOT, -z * FOOT, y])
    (chunk,) = array_source(PointCloud(XYZ), options=ReadOptions(units="US survey foot")).chunks()
    assert_allclose(chunk.xyz, XYZ * US_FOOT)


@pytest.mark.parametrize("up", ["x", "-x", "y", "-y", "z", "-z"])
def test_each_up_axis_is_a_rotation_that_can_be_undone(up):
    options = ReadOptions(up=up)
    assert np.linalg.det(options.to_model_axes(np.eye(3))) == 1
    assert_array_equal(options.to_model_axes(XYZ)[:, 2], XYZ[:, "xyz".index(up[-1])] * (-1 if "-" in up else 1))
    assert_array_equal(options.to_input_axes(options.to_model_axes(XYZ)), XYZ)


@pytest.mark.parametrize("given", [{"up": "w"}, {"units": "yards"}, {"units": "m,m,m"}, {"units": ""}])
def test_bad_options(given):
    with pytest.raises(InputError, match=f"--{next(iter(given))} must be"):
        ReadOptions(**given)


@pytest.mark.parametrize(("name", "prj"), [("a.laz", "a.prj"), ("a.ply", "a.PRJ"), ("a.xyz", "a.xyz.prj")])
def test_a_prj_gives_the_unit_and_follows_the_copy(make_file, tmp_path, predict, name, prj):
    source = make_file("binary_big_endian.ply" if name == "a.ply" else name, dict(zip("xyz", UTM.T, strict=True)))
    source = source.rename(tmp_path / name)
    (tmp_path / prj).write_text(text := CRS("EPSG:2264").to_wkt("WKT1_ESRI"))
    assert file_source(source).files == (source, tmp_path / prj)
    for target in (tmp_path / "out" / name, tmp_path / "out" / "a.las"):
        predict(source, target)
        assert target.with_suffix(".prj").read_text() == text
        assert_allclose([read_cloud(source).xyz, read_cloud(target).xyz], [UTM * US_FOOT] * 2, rtol=0, atol=1e-3)


def test_another_prj_is_never_replaced(make_las, predict, tmp_path):
    (tmp_path / "in.prj").write_text("EPSG:2264")
    (tmp_path / "out.prj").write_text("mine")
    with pytest.raises(InputError, match=r"out\.prj: differs"):
        predict(make_las(), tmp_path / "out.las")
    assert ((tmp_path / "out.prj").read_text(), (tmp_path / "out.las").exists()) == ("mine", False)


@pytest.mark.parametrize(("code", "lon", "lat"), [(3857, 10.7, 59.9), (3857, 151, -34), (4087, 5, 45), (3034, 9, 50)])
def test_a_projection_with_a_large_scale_error_gives_true_metres(tmp_path, predict, code, lon, lat):
    east, north = (Geod(ellps="WGS84").fwd(lon, lat, azimuth, 100)[:2] for azimuth in (90, 0))
    xy = Transformer.from_crs(4326, code, always_xy=True).transform(*np.transpose([(lon, lat), east, north]))
    for name, rows in {"a": [0, 1, 2], "b": [2]}.items():
        write_cloud(tmp_path / f"{name}.laz", PointCloud(np.c_[*xy, [7, 7, 7]][rows]))
        (tmp_path / f"{name}.prj").write_text(CRS(code).to_wkt("WKT1_ESRI"))
    predict(tmp_path / "a.laz", tmp_path / "copy.ply")
    for xyz in (read_cloud(tmp_path / "copy.ply").xyz, first := read_cloud(tmp_path / "a.laz").xyz):
        assert_allclose(np.linalg.norm(xyz[1:] - xyz[0], axis=1), 100, rtol=0.005)
        assert_allclose(xyz[:, 2], 7)
    assert_allclose(read_cloud(tmp_path / "b.laz").xyz[0], first[2], rtol=0, atol=1e-3)  # tiles still adjoin


def test_shifted_coordinates_under_a_regional_system_stay(tmp_path):
    np.save(tmp_path / "a.npy", XYZ)
    (tmp_path / "a.prj").write_text("EPSG:2154")
    assert_array_equal(read_cloud(tmp_path / "a.npy").xyz, XYZ)


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        (wkt("EPSG:4326", "WKT1_GDAL"), "degrees.*reproject"),
        (wkt("EPSG:4269+5703", "WKT2_2019"), "degrees"),
        (geotiff({1024: 2}), "degrees"),
        (geotiff({2048: 4326}), "degrees"),
        (geotiff({3072: 4326}), "degrees"),
        (wkt("EPSG:4978", "WKT1_GDAL"), "geocentric"),
        (wkt('PROJCS["site",UNIT["Foot_US"'), "cannot be read"),
    ],
)
def test_coordinates_that_are_not_lengths_are_refused(make_las, refused, record, cause):
    refused(make_las(vlrs=[record]), cause)


@pytest.mark.parametrize(
    ("name", "scale"),
    [("autzen_trim.laz", [FOOT] * 3), ("1_4_w_evlr.las", [US_FOOT] * 3), ("simple.copc.laz", [1, 1, US_FOOT])],
)
def test_real_files_in_feet(real_data, name, scale):
    path = real_data / "formats" / name
    assert_allclose(read_cloud(path).xyz, laspy.read(path).xyz * np.array([scale]), rtol=1e-12)
