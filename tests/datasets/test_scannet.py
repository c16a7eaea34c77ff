import shutil

import numpy as np
import pytest

from pb_jax.datasets import DATASETS, scannet
from pb_jax.datasets.scannet_files import NORMAL, read_mesh, vertex_normals
from pb_jax.errors import InputError
from tests.layouts import SCANNET_NORMAL, SCANNET_SPLIT, rows_of, write_ply, write_scannet

SCAN = "scans/scene0000_00/scene0000_00"


def read_all(root):
    return [rows_of(source) for source in scannet.sources(root, False)]


@pytest.mark.parametrize("labels", ["ply", "json"])
def test_scans_are_read_exactly_in_the_listed_split(tmp_path, caplog, labels):
    expected = write_scannet(tmp_path / "ScanNet" / "v2", labels)
    found = DATASETS["scannet"].sources(tmp_path, merge_rooms=True)
    assert {group: tuple(s.name for s in found if s.group == group) for group in SCANNET_SPLIT} == SCANNET_SPLIT
    for source in found:
        np.testing.assert_array_equal(rows_of(source), expected[source.name])
        (cloud,) = source.chunks()
        for name, value in zip(NORMAL, SCANNET_NORMAL, strict=True):
            np.testing.assert_allclose(cloud.fields[name], value, atol=1e-6)
    assert len(found[0].files) == (2 if labels == "ply" else 4)  # all that decides the content
    assert not caplog.messages


def test_normals_are_weighted_by_area():
    xyz = np.array([[0, 0, 0], [2, 0, 0], [0, 2, 0], [0, 0, 1.5], [9, 9, 9]])
    normals = vertex_normals(xyz, np.array([[0, 1, 2], [0, 2, 3]]))  # areas 2 and 1.5
    np.testing.assert_allclose(normals, [[0.6, 0, 0.8], [0, 0, 1], [0.6, 0, 0.8], [1, 0, 0], [0, 0, 0]])


def test_part_of_the_download_is_enough(tmp_path, caplog):
    write_scannet(tmp_path)
    shutil.rmtree(tmp_path / "scans" / "scene0011_00")
    (tmp_path / "scannetv2_train.txt").write_bytes(b"\xef\xbb\xbfscene0000_01\r\n\r\n")
    assert [source.name for source in scannet.sources(tmp_path / "scans", False)] == ["scene0000_01"]
    assert "in no list, such as scene0000_00" in caplog.text and "lacks 1 validation scan" in caplog.text
    (tmp_path / "scannetv2_test.txt").unlink()
    assert [source.group for source in scannet.sources(tmp_path / "scans_test", False)] == ["test"]


def test_an_unknown_word_is_ignored_aloud(tmp_path, caplog):
    expected = write_scannet(tmp_path, "json")["scene0000_00"][:, 6]
    objects = tmp_path / f"{SCAN}.aggregation.json"
    objects.write_text(objects.read_text().replace("trash can", "gizmo"))
    np.testing.assert_array_equal(read_all(tmp_path)[0][:, 6], np.where(expected == 39, 0, expected))
    assert "gizmo" in caplog.text


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("scannetv2_val.txt", None, "scene0011_00: .* without scannetv2_val.txt.*github.com/ScanNet"),
        ("scannetv2_val.txt", "<!DOCTYPE html>", "val.txt: expected scan names"),
        ("scannetv2_val.txt", "scene0000_00", "val.txt: scene0000_00 is also in scannetv2_train.txt"),
        ("scannetv2-labels.combined.tsv", None, "tsv: is missing"),
        ("scannetv2-labels.combined.tsv", "id,raw_category\n1,wall", "tsv: expected tab-separated"),
        (f"{SCAN}_vh_clean_2.ply", None, "2.ply: is missing"),
        (f"{SCAN}.aggregation.json", None, "scene0000_00: has no labels"),
        (f"{SCAN}.aggregation.json", '{"segGroups": [{}]}', "aggregation.json: expected JSON"),
        (f"{SCAN}_vh_clean_2.0.010000.segs.json", '{"segIndices": [1,', "segs.json: expected JSON"),
        (f"{SCAN}_vh_clean_2.0.010000.segs.json", '{"segIndices": [1]}', "segs.json: covers 1 vertices"),
    ],
)
def test_a_missing_or_damaged_file_is_named(tmp_path, name, content, cause):
    write_scannet(tmp_path, "json")
    (tmp_path / name).unlink()
    if content:
        (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=cause):
        read_all(tmp_path)


@pytest.mark.parametrize(
    ("faces", "cut", "cause"),
    [(None, 0, "triangles"), ([[0, 1, 2, 3]], 0, "triangles"), ([[0, 1, 4]], 0, "beyond"), ([[0, 1, 2]], 1, "cut off")],
)
def test_only_a_whole_triangle_mesh_is_read(tmp_path, faces, cut, cause):
    path = tmp_path / "mesh.ply"
    write_ply(path, np.zeros(4, [(name, "<f4") for name in ("x", "y", "z", "red", "green", "blue")]), faces)
    path.write_bytes(path.read_bytes()[: -cut or None])
    with pytest.raises(InputError, match=f"mesh.ply: .*{cause}"):
        read_mesh(path)
