import struct

import laspy
import numpy as np
import pytest
from laspy import VLR, ExtraBytesParams
from numpy.testing import assert_array_equal

from pb_jax.errors import InputError
from pb_jax.io import check_writable, file_source, find_clouds, read_cloud

WKT = VLR("LASF_Projection", 2112, "", b'LOCAL_CS["site"]\0')
GEOTIFF = VLR("LASF_Projection", 34735, "", struct.pack("<8H", 1, 1, 0, 1, 3072, 0, 1, 28992))


def patch(path, offset, form, *values):
    data = bytearray(path.read_bytes())
    struct.pack_into(form, data, offset, *values)
    path.write_bytes(data)


def records(header):
    return [
        (each.user_id, each.record_id, each.description, each.record_data_bytes())
        for each in [*header.vlrs, *(header.evlrs or [])]
        if each.user_id not in ("copc", "laszip encoded") and (each.user_id, each.record_id) != ("LASF_Spec", 4)
    ]


def assert_copy(source, target, labels, renamed=None):
    """Compares by laspy, which shares none of the code that lays out the copy."""
    before, after = laspy.read(source), laspy.read(target)
    assert after.header.are_points_compressed == (target.suffix.lower() == ".laz")
    assert_array_equal(after.classification, labels)
    for name in set(before.point_format.dimension_names) - {"classification"}:
        if name == "scan_angle_rank" and after.point_format.id >= 6:
            assert_array_equal(np.rint(after.scan_angle * 0.006), before[name])
        else:
            kept = after[(renamed or {}).get(name, name)]
            assert np.array(kept).tobytes() == np.array(before[name]).tobytes(), name
    for entry in ("scales", "offsets", "mins", "maxs", "number_of_points_by_return", "uuid", "creation_date"):
        assert_array_equal(getattr(after.header, entry), getattr(before.header, entry))
    assert records(after.header) == records(before.header)
    return after


@pytest.mark.parametrize("point_format", range(11))
@pytest.mark.parametrize("suffix", [".las", ".LAZ"])
def test_every_point_format_is_read_and_copied(make_las, predict, small_chunks, point_format, suffix):
    source = make_las("in" + suffix, point_format, extras=[ExtraBytesParams("Echo Width", "i2")], vlrs=[WKT])
    assert [len(chunk) for chunk in file_source(source).chunks()] == [7, 7, 6]
    cloud, truth = read_cloud(source), laspy.read(source)
    assert_array_equal(cloud.xyz, truth.xyz)
    for ours, theirs in {
        "label": "classification",
        "withheld": "withheld",
        "echo_width": "Echo Width",
    }.items():
        assert_array_equal(cloud.fields[ours], truth[theirs])
    for target in (source.with_name("out.las"), source.with_name("out.laz")):
        fields = predict(source, target)
        after = assert_copy(source, target, fields["label"])
        assert after.point_format.id == point_format
        assert_array_equal(after.boundary, fields["boundary"])


def test_a_copy_differs_in_the_class_bytes_alone(make_las, predict):
    lookup = VLR("LASF_Spec", 0, "?", struct.pack("<B15s", 2, b"bare-earth"))
    source = make_las(point_format=6, vlrs=[lookup], evlrs=[VLR("survey", 1, "", bytes(70_000))])
    patch(source, 375 + 22, "32s", "é".encode() * 16)  # a description that laspy could not write
    target = source.with_name("out.las")
    labels = predict(source, target, extras=())["label"]
    expected, start = bytearray(source.read_bytes()), 375 + 54 + 16
    expected[start + 16 : start + 20 * 30 : 30] = labels.astype(np.uint8).tobytes()
    assert target.read_bytes() == expected


def test_extended_records_follow_the_points_and_the_copc_index_goes(make_las, predict):
    index = {"vlrs": [VLR("copc", 1, "", bytes(160))], "evlrs": [VLR("copc", 1000, "", bytes(32)), WKT]}
    source = make_las("in.las", 7, **index)
    target = source.with_name("out.laz")
    assert_copy(source, target, predict(source, target)["label"])
    assert b"copc" not in target.read_bytes()


def test_internal_waveforms_stay_reachable(make_las, predict):
    source = make_las(point_format=4, version="1.3")
    waves = struct.pack("<2x16sHQ32s", b"LASF_Spec", 65535, 5, b"") + b"waves"
    patch(source, 6, "<H", 2)
    patch(source, 227, "<Q", source.stat().st_size)
    source.write_bytes(source.read_bytes() + waves)
    predict(source, target := source.with_name("out.las"))
    assert target.read_bytes()[laspy.read(target).header.start_of_waveform_data_packet_record :] == waves


def test_waveforms_of_several_channels_are_copied_uncompressed_only(make_las, predict):
    data = laspy.read(source := make_las(point_format=9))
    data.scanner_channel = np.arange(20) % 2
    data.write(source)
    with pytest.raises(InputError, match="several scanner channels"):
        check_writable(source, source.with_name("out.laz"), [2])
    target = source.with_name("out.las")
    assert_copy(source, target, predict(source, target)["label"])


def test_extra_bytes_are_scaled_split_and_never_hide_a_standard_field(make_las):
    height = ExtraBytesParams("height", "i2", scales=[0.1], offsets=[5])
    others = [ExtraBytesParams(*each) for each in [("Normal", "3i1"), ("Intensity", "u4"), ("label", "u1")]]
    source = make_las(extras=[height, *others])
    fields, truth = read_cloud(source).fields, laspy.read(source)
    expected = {"height": truth.height, "normal_2": truth.Normal[:, 2], "label": truth.classification}
    expected |= {"intensity": truth.intensity, "extra_intensity": truth.Intensity, "extra_label": truth.label}
    for name, values in expected.items():
        assert_array_equal(fields[name], values)


def test_a_second_prediction_replaces_the_first_but_not_the_scanners_field(make_las, predict):
    source = make_las(extras=[ExtraBytesParams("confidence", "u1")])
    once, twice = source.with_name("once.las"), source.with_name("twice.las")
    predict(source, once)
    fields = predict(once, twice, codes=(1, 2))
    after = assert_copy(source, twice, fields["label"])
    assert list(after.point_format.extra_dimension_names) == [
        "confidence",
        "predicted_confidence",
        "boundary",
    ]
    assert_array_equal(after.predicted_confidence, fields["confidence"])
    assert_array_equal(after.boundary, fields["boundary"])


def test_a_second_extra_bytes_record_and_undescribed_bytes_survive(make_las, predict):
    second = VLR("LASF_Spec", 4, "", struct.pack("<2xBB32s156x", 1, 0, b"second"))
    source = make_las(extras=[ExtraBytesParams("first", "u2"), ExtraBytesParams("rest", "2u8")], vlrs=[second])
    truth = laspy.read(source)
    rest = truth.rest.copy().view(np.uint8)
    # Takes the descriptor of `rest` out of the first record.
    data, cut = source.read_bytes(), 227 + 54 + 192
    source.write_bytes(data[:cut] + data[cut + 192 :])
    patch(source, 227 + 20, "<H", 192)
    patch(source, 96, "<I", truth.header.offset_to_point_data - 192)
    assert_array_equal(read_cloud(source).fields["second"], rest[:, 0])

    fields = predict(source, target := source.with_name("out.laz"))
    after = laspy.read(target)
    kept = list(after.point_format.extra_dimension_names)[1:-2]
    assert_array_equal(np.column_stack([after[name] for name in kept]), rest)
    assert_array_equal(after.confidence, fields["confidence"])


@pytest.mark.parametrize(("old", "new"), [(0, 6), (1, 6), (2, 7), (3, 7), (4, 9), (5, 10)])
def test_a_code_above_31_upgrades_the_point_format(make_las, predict, small_chunks, old, new):
    source = make_las(point_format=old, extras=[ExtraBytesParams("width", "u2")], vlrs=[GEOTIFF, WKT])
    target = source.with_name("out.las")
    fields = predict(source, target, codes=(2, 32, 255))
    after = assert_copy(source, target, fields["label"])
    assert (after.point_format.id, after.header.version, after.header.global_encoding.wkt) == (
        new,
        "1.4",
        True,
    )
    assert_array_equal(after.confidence, fields["confidence"])


@pytest.mark.parametrize(("code", "cause"), [(64, "up to 31, not 64.*GeoTIFF"), (256, "not 256"), (-1, "not -1")])
def test_codes_that_cannot_be_stored_are_refused(make_las, code, cause):
    source = make_las(vlrs=[GEOTIFF])
    with pytest.raises(InputError, match=cause):
        check_writable(source, source.with_name("out.laz"), [2, code])


@pytest.mark.parametrize("name", ["in.las", "in.laz"])
@pytest.mark.parametrize("shape", [{"point_format": 1, "vlrs": [WKT]}, {"point_format": 6, "evlrs": [WKT]}])
def test_a_file_cut_anywhere_is_refused(make_las, refused, name, shape):
    source = make_las(name, **shape)
    data = source.read_bytes()
    for size in [*range(4, len(data) - 8, 23), len(data) - 28]:  # 28 bytes are one point of format 1
        source.write_bytes(data[:size])
        refused(source, "cut off")


@pytest.mark.parametrize("name", ["in.las", "in.laz"])
@pytest.mark.parametrize("claimed", [19, 21, 4_000_000_000])
@pytest.mark.parametrize("point_format", [3, 6])
def test_a_header_that_miscounts_the_points(make_las, refused, name, claimed, point_format):
    source = make_las(name, point_format, evlrs=[WKT] if point_format == 6 else [])
    patch(source, 247 if point_format == 6 else 107, "<I", claimed)
    refused(source, f"cut off.* {claimed} points")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ((0, "4s", b"ply\n"), "not a LAS"),
        ((107, "<I", 0), "promises 0 points, but it holds 20"),
        ((104, "B", 42), "no point format 42"),
        ((105, "<H", 3), "3 bytes a point"),
        ((96, "<I", 10), "inside its header"),
        ((131, "<d", 0), "scale is zero"),
        ((104, "B", 0x83), "cannot be decompressed"),
    ],
)
def test_a_damaged_header(make_las, refused, change, cause):
    patch(source := make_las(), *change)
    refused(source, cause)


@pytest.mark.parametrize("error", [-3, -1, 1, 2, 3])
def test_a_miscount_shows_even_where_points_take_less_than_a_byte(tmp_path, refused, error):
    data = laspy.create(point_format=1)
    data.X, data.return_number = np.arange(5000), np.ones(5000, np.uint8)
    data.write(source := tmp_path / "in.laz")
    assert len(read_cloud(source)) == 5000
    patch(source, 107, "<I", 5000 + error)
    refused(source, f"{5000 + error} points")


def test_a_new_field_takes_any_code_and_leaves_the_rest(make_las, predict):
    source = make_las(vlrs=[GEOTIFF])
    fields = predict(source, target := source.with_name("out.laz"), codes=(-1, 300), field="PredictedClass")
    after = assert_copy(source, target, laspy.read(source).classification)
    assert after.point_format.id == 3
    assert_array_equal(after.PredictedClass, fields["label"])


def test_real_files_survive_the_round_trip(real_data, predict, tmp_path):
    folders = [real_data / name for name in ("formats", "odd", "ign", "ahn3")]  # the others are laspy's own output
    sources = [path for path in find_clouds(folders) if path.suffix in (".las", ".laz")]
    assert sources
    for source in sources:
        # Compression is most of the cost, so only the small files take it.
        target = tmp_path / ("out.laz" if source.stat().st_size < 100_000 else "out.las")
        # laspy leaves the field of this file's second extra-bytes record unnamed.
        renamed = {"ExtraBytes": "confidence"} if source.stem == "rural_rgb_484_6632" else None
        fields = predict(source, target)
        assert_array_equal(assert_copy(source, target, fields["label"], renamed).boundary, fields["boundary"])


def test_external_waveforms_follow_the_copy(make_las, predict, tmp_path):
    (tmp_path / "in.wdp").write_bytes(b"waves")
    predict(source := make_las(point_format=4), tmp_path / "out.laz")
    predict(source, tmp_path / "plain.ply")
    assert {path.name: path.read_bytes() for path in tmp_path.glob("*.wdp")} == {
        "in.wdp": b"waves",
        "out.wdp": b"waves",
    }


def test_no_data_in_extra_bytes_is_missing(make_las):
    data = laspy.read(source := make_las(extras=[ExtraBytesParams("width", "i2")]))
    data.width = np.arange(20)
    data.write(source)
    patch(source, 227 + 54 + 3, "B", 1)  # the option, and then the value
    patch(source, 227 + 54 + 40, "<q", 3)
    assert_array_equal(read_cloud(source).fields["width"], np.where(np.arange(20) == 3, np.nan, np.arange(20)))


@pytest.fixture
def make_tile(tmp_path):
    def make(name, point_format, offset=0):
        rng, data = np.random.default_rng(0), laspy.create(point_format=point_format)
        data.header.offsets = np.full(3, offset)
        data.xyz = np.c_[np.linspace(0, 50, 4000), rng.random(4000) * 50, rng.random(4000)] + 1000
        data.intensity, data.return_number = rng.integers(0, 4096, 4000), np.ones(4000, np.uint8)
        data.write(tmp_path / name)
        return tmp_path / name

    return make


@pytest.mark.parametrize("offset", [0, 1025])
def test_a_half_zeroed_las_is_refused(make_tile, refused, offset):
    data = (source := make_tile("in.las", 1, offset)).read_bytes()
    source.write_bytes(data[: len(data) // 2].ljust(len(data), b"\0"))
    refused(source, "damaged: from point 199. on, records hold nothing but zeros")


@pytest.mark.parametrize("hole", [bytes(600), np.random.default_rng(0).bytes(600)], ids=["zeros", "noise"])
@pytest.mark.parametrize(("name", "point_format"), [("in.las", 1), ("in.laz", 1), ("in.laz", 6)])
def test_a_hole_is_refused(make_tile, refused, name, point_format, hole):
    data = (source := make_tile(name, point_format)).read_bytes()
    for at in range(1000, len(data) // 2, len(data) // 20):
        source.write_bytes(data[:at] + hole + data[at + len(hole) :])
        refused(source, "damaged")


@pytest.mark.parametrize("bounds", [[0] * 6, [1020, 1000] * 3, [9e6, 8e6] * 3, [np.nan] * 6])
@pytest.mark.parametrize(("name", "point_format"), [("in.las", 1), ("in.laz", 1), ("in.laz", 6)])
def test_stale_bounds_are_no_damage(make_tile, name, point_format, bounds):
    before = read_cloud(source := make_tile(name, point_format))
    patch(source, 179, "<6d", *bounds)
    assert_array_equal(read_cloud(source).xyz, before.xyz)


def test_missed_rays_at_the_origin_are_no_damage(tmp_path):
    data = laspy.create(point_format=1)
    data.X = np.repeat([0, 500], 100)
    data.write(tmp_path / "in.las")
    assert len(read_cloud(tmp_path / "in.las")) == 200
