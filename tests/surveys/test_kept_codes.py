"""Points that take no part, and codes that points keep."""

from dataclasses import replace

import numpy as np
import pytest

import pb_jax
from pb_jax import InputError, PointCloud, read_cloud, write_cloud
from pb_jax.surveys.kept_codes import KeepRule
from tests.helpers import village


def noisy(path, x=0):
    """Writes a tile in which every seventh point is withheld or noise, and the same without those. Returns which."""
    cloud = village(x, 700, 10.0)
    cloud.xyz[:, 0] += x
    bad = np.arange(700) % 7 == 0
    cloud.xyz[bad, 2] -= 20
    cloud.fields["label"][bad] = np.resize([7, 18, 1, 6], 100)
    fields = cloud.fields | {"withheld": (bad & ~np.isin(cloud.fields["label"], [7, 18])).astype(np.uint8)}
    write_cloud(path, PointCloud(cloud.xyz, fields))
    clean = PointCloud(cloud.xyz[~bad], {name: values[~bad] for name, values in fields.items()})
    write_cloud(path.parent.with_name("clean") / path.name, clean)
    return bad


def test_withheld_and_noise_points_change_nothing_and_keep_their_codes(run, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("pb_jax.io.cloud.CHUNK_POINTS", 64)
    bad = noisy(tile := tmp_path / "noisy/a.laz")
    noisy(tmp_path / "noisy/b.laz", 10)
    codes, clean = read_cloud(tile).fields["label"], tmp_path / "clean/a.laz"
    for cloud in (tile, read_cloud(tile)):
        found = pb_jax.predict(run, cloud)
        for ours, expected in zip(found, pb_jax.predict(run, clean), strict=True):
            np.testing.assert_allclose(ours[~bad], expected, atol=1e-5)
        assert (found.labels[bad] == codes[bad]).all() and not found.confidence[bad].any()
    assert "100 points are withheld or noise" in capsys.readouterr().err
    assert pb_jax.evaluate(run, tile)["confusion"] == pb_jax.evaluate(run, clean)["confusion"]

    ours, expected = (
        read_cloud(pb_jax.predict_files(run, tmp_path / name, tmp_path / f"{name}_out", extras=True)[0]).fields
        for name in ("noisy", "clean")
    )
    np.testing.assert_allclose(ours["confidence"][~bad], expected["confidence"], atol=1e-5)  # margins too
    assert (ours["label"][bad] == codes[bad]).all() and (ours["label"][~bad] == expected["label"]).all()


def test_a_model_with_a_noise_class_labels_those_points(run, tmp_path):
    noisy(tile := tmp_path / "noisy/a.laz")
    run = replace(run, experiment=run.experiment.updated({"data.classes": ("ground=2", "noise=7", "vegetation=5,3")}))
    fields, found = read_cloud(tile).fields, pb_jax.predict(run, tile)
    assert ((found.confidence == 0) == ((fields["label"] == 18) | (fields["withheld"] == 1))).all()
    assert sum(pb_jax.evaluate(run, tile)["confusion"][1]) == 25


def test_a_tile_of_noise_alone_is_copied(run, tmp_path):
    noisy(tmp_path / "tiles/a.laz")
    write_cloud(
        tmp_path / "tiles/lake.laz", PointCloud(village(0, 9).xyz, {"label": np.full(9, 7), "intensity": [5] * 9})
    )
    _, lake = pb_jax.predict_files(run, tmp_path / "tiles", tmp_path / "out", extras=True)
    assert read_cloud(lake).fields["label"].tolist() == [7] * 9


@pytest.mark.parametrize(
    ("name", "keep", "kept"),
    [
        ("a.las", None, [17, 64]),
        ("a.las", "none", []),
        ("a.las", "1-3", [1, 3, 17, 64]),
        ("a.las", "none,60-70", [64]),
        ("a.ply", "17", [17]),
    ],
)
def test_which_codes_are_kept(run, tmp_path, command, name, keep, kept):
    cloud, path, out = village(0, 700, 10.0), tmp_path / name, tmp_path / "out" / name
    codes = cloud.fields["label"] = np.resize([0, 1, 3, 12, 17, 64, 17], 700)
    write_cloud(path, cloud)
    status, _, messages = command("predict", run.folder, path, "--out", out, *(["--keep-codes", keep] if keep else []))
    labels = read_cloud(out).fields["label"]
    assert status == 0 and ((labels == codes) == np.isin(codes, kept)).all()
    assert (f"{np.isin(codes, kept).sum()} points keep their codes" in messages) == bool(kept)
    assert "code 17 (200)" in messages  # as kept or as lost
    predicted, replaced = pb_jax.predict(run, path).labels, ~np.isin(codes, kept)
    assert set(predicted) <= {2, 5, 6} and (predicted == labels)[replaced].all()


def test_codes_may_be_given_as_text_or_as_numbers():
    assert KeepRule.parse("9, 3") == KeepRule.parse(np.array([3, 9])) == KeepRule(((3, 3), (9, 9)), True)
    assert KeepRule.parse(()) == KeepRule((), True) and KeepRule.parse(9) == KeepRule(((9, 9),), True)
    for text in ("9-3", "3-", "1.5", "all"):
        with pytest.raises(InputError, match="whole numbers and ranges"):
            KeepRule.parse(text)


def test_a_cloud_in_other_axes_and_units_gets_its_directions_in_its_own_axes(run, tmp_path, command):
    cloud, path = village(0, 700, 10.0), tmp_path / "turned.ply"

    def turned(vectors):
        return vectors[:, [0, 2, 1]] * np.array([[1, 1, -1]])

    write_cloud(path, PointCloud(turned(cloud.xyz) * 100, cloud.fields))
    expected, found = pb_jax.predict(run, cloud), pb_jax.predict(run, path, up="y", units="cm")
    np.testing.assert_allclose(found.direction, turned(expected.direction), atol=1e-3)
    options = "--up", "y", "--units", "cm"
    assert command("predict", run.folder, path, "--out", tmp_path / "out.ply", "--extras", *options)[0] == 0
    copy = read_cloud(tmp_path / "out.ply", up="z", units="m")
    np.testing.assert_array_equal(copy.xyz, turned(cloud.xyz) * 100)
    np.testing.assert_array_equal(copy.fields["label"], expected.labels)
    np.testing.assert_array_equal(copy.fields["direction_y"], found.direction[:, 1])
    assert f"{pb_jax.evaluate(run, cloud)['miou']}" in command("evaluate", run.folder, path, "--json", *options)[1]
