"""What of LAS files is learnt from."""

from dataclasses import replace

import numpy as np
import pytest

import pb_jax
from pb_jax import InputError, PointCloud
from pb_jax.airborne.codes import without_unclassified
from pb_jax.api.inputs import Inputs
from pb_jax.config.classes import ClassTable
from pb_jax.io import ReadOptions, file_source
from pb_jax.scenes.keys import SceneDigests
from pb_jax.scenes.store import Prepared
from tests.helpers import preparation_of, village, village_experiment

LAS_CLASSES = ClassTable.parse(["other=1", "ground=2"])


def tile(path, codes):
    pb_jax.write_cloud(path, PointCloud(village(0, 600, 10.0).xyz, {"label": np.resize(codes, 600)}))
    return file_source(path, strict=False)


def test_noise_is_no_class_and_an_unclassified_tile_is_not_prepared(tmp_path, capsys):
    for name, codes in {"a": [1, 2, 7, 18], "raw": [0, 1], "raw_with_noise": [1, 7, 12]}.items():
        tile(tmp_path / f"tiles/{name}.laz", codes)
    prepared = Prepared.open(pb_jax.prepare(tmp_path / "tiles", tmp_path / "prepared"))
    assert [scene.code_counts for scene in prepared.scenes] == [{1: 150, 2: 150}]
    messages = capsys.readouterr().err
    assert "Left out 2 wholly unclassified" in messages and messages.count("300 withheld or noise points") == 1
    assert "ignored" not in messages and "1 150, 2 150\n" in messages


def test_the_codes_0_and_1_may_be_real_classes(tmp_path):
    both, ones = tile(tmp_path / "both.las", [0, 1]), tile(tmp_path / "ones.las", [1])
    ground, ply = tile(tmp_path / "ground.las", [2]), tile(tmp_path / "ones.ply", [1])
    assert without_unclassified([both, ones], None) == [both, ones]
    assert without_unclassified([both, ones, ground], ClassTable.parse(["a=0", "b=1", "c=2"])) == [both, ground]
    assert without_unclassified([both, ground, ply], LAS_CLASSES) == [ground, ply]
    with pytest.raises(InputError, match=r"ones\.las: no labels"):
        without_unclassified([ones], LAS_CLASSES)


@pytest.mark.parametrize(("blank", "unread"), [(5, 6), (150, 4), (599, 0)])
def test_reading_stops_at_the_first_other_code(tmp_path, monkeypatch, blank, unread):
    monkeypatch.setattr("pb_jax.io.cloud.CHUNK_POINTS", 100)
    monkeypatch.setattr("pb_jax.io.formats.las.preview._POINTS", 10)
    chunks = tile(tmp_path / "a.laz", [1] * blank + [2]).chunks()
    source = replace(file_source(tmp_path / "a.laz"), chunks=lambda: chunks)
    assert without_unclassified([source], LAS_CLASSES) == [source] and len(list(chunks)) == unread


def test_a_chosen_label_field_has_no_noise_codes(tmp_path):
    fields = {"label": np.ones(600, int), "kind": np.resize([7, 1], 600), "withheld": np.arange(600) < 100}
    pb_jax.write_cloud(tmp_path / "a.las", PointCloud(village(0, 600, 10.0).xyz, fields))
    (source,) = Inputs.of(tmp_path, ReadOptions("label=kind")).labelled(None).sources
    assert next(source.chunks()).fields["label"].tolist() == [7, 1] * 250


def test_leaving_noise_out_does_not_change_which_data_a_run_knows(tmp_path):
    tile(tmp_path / "a.laz", [2, 7])
    preparation = preparation_of(village_experiment())
    for data in (tmp_path, pb_jax.read_cloud(tmp_path / "a.laz")):
        found = Inputs.of(data)
        whole, filtered = (SceneDigests(each.sources[0], preparation) for each in (found, found.labelled(None)))
        assert whole.identity == filtered.identity and whole.key != filtered.key
