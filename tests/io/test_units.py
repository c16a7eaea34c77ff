import struct

import laspy
import numpy as np
import pytest
from laspy import VLR
from numpy.testing import assert_allclose, assert_array_equal
from pyproj import CRS

from pb_jax.io import read_cloud

FOOT, US_FOOT = 0.3048, 1200 / 3937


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
    assert_array_equal([laspy.read(laz).xyz, read_cloud(ply).xyz], [laspy.read(source).xyz] * 2)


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
