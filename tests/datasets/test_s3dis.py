import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from pb_jax.datasets import s3dis
from pb_jax.errors import InputError
from tests.layouts import DAMAGED_LINE, rows_of, write_s3dis


def names(root):
    return [source.name for source in s3dis.sources(root, merge_rooms=True)]


def test_class_order_is_the_papers():
    assert [s3dis.CLASSES[name] for name in ("table", "chair", "sofa", "bookcase")] == [
        (7,),
        (8,),
        (9,),
        (10,),
    ]


@pytest.mark.parametrize(("form", "damaged"), [("aligned", "hallway_6"), ("unaligned", "office_19"), ("npy", None)])
def test_every_form_is_read_exactly(tmp_path, caplog, form, damaged):
    caplog.set_level("WARNING", "pb_jax")  # a command that ran earlier leaves it at INFO
    expected = write_s3dis(tmp_path / "release", form)
    (tmp_path / "__MACOSX" / "Area_1").mkdir(parents=True)
    found = s3dis.sources(tmp_path, merge_rooms=False)
    assert [source.name for source in found] == sorted(expected)
    assert "line" not in caplog.text  # listing parses nothing
    for source in found:
        assert source.group == source.name.split("/")[0]
        np.testing.assert_array_equal(rows_of(source), expected[source.name])
    if damaged:
        duplicate, repair = caplog.messages
        assert "wall_3 (1).txt" in duplicate
        assert f"{Path(damaged, 'Annotations', 'ceiling_1.txt')}, line {DAMAGED_LINE}:" in repair


def test_the_unaligned_release_is_merged_room_by_room(tmp_path, caplog):
    expected = write_s3dis(tmp_path, "unaligned", areas=(1, 5))
    caplog.set_level("INFO", "pb_jax")
    first, fifth = s3dis.sources(tmp_path, merge_rooms=True)
    assert "the unaligned release" in caplog.text
    assert (first.name, first.group, fifth.name) == ("Area_1", "Area_1", "Area_5")
    assert [len(chunk) for chunk in first.chunks()] == [len(expected[name]) for name in sorted(expected)[:2]]
    assert set(first.files) == set(tmp_path.glob("Area_1/*/Annotations/*.txt"))


@pytest.mark.parametrize(
    ("form", "folder", "angles", "reason"),
    [
        ("aligned", "Stanford3dDataset_v1.2", False, "alignmentAngle"),
        ("aligned", "Stanford3dDataset_v1.2", True, "overlaps"),
        ("unaligned", "Stanford3dDataset_v1.2_Aligned_Version", True, "named"),
        ("npy", "Stanford3dDataset_v1.2", False, ".npy"),
    ],
)
def test_rooms_stay_apart_on_any_doubt(tmp_path, caplog, form, folder, angles, reason):
    write_s3dis(tmp_path / folder, form, areas=(1,))
    if angles:
        (tmp_path / folder / "Area_1" / "Area_1_alignmentAngle.txt").write_text("office_1 0\nhallway_1 90\n")
    assert names(tmp_path) == ["Area_1/hallway_1", "Area_1/office_1"]
    assert reason in caplog.messages[0].partition("rooms stay apart")[2]


def test_one_area_of_the_other_release_keeps_all_apart(tmp_path):
    write_s3dis(tmp_path, "unaligned", areas=(1,))
    write_s3dis(tmp_path, "aligned", areas=(4,))
    assert len(names(tmp_path)) == 4


def test_a_wrong_root_is_explained(tmp_path):
    with pytest.raises(InputError, match="absent"):
        names(tmp_path / "absent")
    with pytest.raises(InputError, match="expected S3DIS folders"):
        names(tmp_path)
    for copy in ("one", "two"):
        (tmp_path / copy / "Area_1").mkdir(parents=True)
    with pytest.raises(InputError, match=r"several copies.*one.*two"):
        names(tmp_path)
    with pytest.raises(InputError, match="Area_1: holds no room"):
        names(tmp_path / "one")


def test_odd_objects_and_rooms(tmp_path, caplog):
    annotations = tmp_path / "Area_1" / "office_1" / "Annotations"
    annotations.mkdir(parents=True)
    (annotations / "notes.txt").write_text("to do")
    with pytest.raises(InputError, match="Annotations: holds no"):
        names(tmp_path)
    assert "notes.txt: skipped" in caplog.text

    (annotations / "wall_3 (1).txt").touch()  # no duplicate, without wall_3.txt
    (source,) = s3dis.sources(tmp_path, merge_rooms=False)
    with pytest.raises(InputError, match="office_1"):
        rows_of(source)
    (annotations / "wall_3 (1).txt").write_text("1 2 3 4 5 6")
    assert rows_of(source).tolist() == [[1, 2, 3, 4, 5, 6, 2]]

    (annotations / "piano_1.txt").touch()
    with pytest.raises(InputError, match=r"piano_1\.txt: 'piano' is not"):
        names(tmp_path)
    shutil.rmtree(annotations)
    with pytest.raises(InputError, match="Annotations"):
        names(tmp_path)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (np.zeros((4, 6)), "N × 7"),
        (np.array([{}]), "numeric"),
        (b"", "numeric"),
        (b"not an array", "numeric"),
        ([[0, 0, 0, 9, 9, 9, 13]], "label 13"),
        ([[0, 0, 0, 9, 9, 300, 1]], "colours"),
        ([[0, 0, 0, 9, 9, np.nan, 1]], "colours"),
        ([[0, 0, 0, 0.2, 0.5, 1, 1]], "colours"),
        ([[0, np.nan, 0, 9, 9, 9, 1]], "finite"),
    ],
)
def test_a_bad_array_is_named(tmp_path, content, cause):
    path = tmp_path / "Area_1_office_1.npy"
    if isinstance(content, bytes):
        path.write_bytes(content)
    else:
        np.save(path, content)
    with pytest.raises(InputError, match=rf"Area_1_office_1\.npy.*{cause}"):
        rows_of(*s3dis.sources(tmp_path, merge_rooms=False))


@pytest.mark.skipif(not os.environ.get("PB_JAX_S3DIS"), reason="PB_JAX_S3DIS does not name a folder of S3DIS")
def test_real_rooms_equal_numpys_reading():
    # The first rooms are enough, and in a whole release they are undamaged.
    for source in s3dis.sources(Path(os.environ["PB_JAX_S3DIS"]), merge_rooms=False)[:2]:
        parts = []
        for path in sorted(source.files[0].parent.glob("[a-z]*.txt")):
            (code,) = s3dis.CLASSES[path.name.split("_")[0].replace("stairs", "clutter")]
            parts.append(np.insert(np.loadtxt(path, ndmin=2), 6, code, axis=1))
        np.testing.assert_array_equal(rows_of(source), np.concatenate(parts))
