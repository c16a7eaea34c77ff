import shutil
from dataclasses import replace

import numpy as np
import pytest

from pb_jax.airborne.codes import without_noise
from pb_jax.io import PointCloud, array_source, file_source
from pb_jax.io.options import ReadOptions
from pb_jax.scenes import keys
from pb_jax.scenes.keys import SceneDigests
from tests.helpers import ROOT, preparation_of, village_experiment

PREPARATION = preparation_of(village_experiment())
TILE = ROOT / "tests/stored/0.1.0-laz/tiles/0.laz"
TILE_IDENTITY = "bbcb475b8391edf801bcce3cf0a2a29d"  # this and those below were computed by release 0.1.0


def digests(source):
    return SceneDigests(source, PREPARATION)


def test_identities_are_those_of_the_first_release(tmp_path):
    (tmp_path / "a.txt").write_text("0 0 0 2\n1 0.5 0 6\n0 2 1.25 5\n")
    text = file_source(tmp_path / "a.txt", ReadOptions("x,y,z,label"))
    array = array_source(PointCloud(np.eye(3), {"label": np.array([2, 6, 5], np.uint8)}))
    assert digests(file_source(TILE)).identity == TILE_IDENTITY
    assert digests(text).identity == "6511b0fc6490654bafb7ab9286a83619"
    assert digests(array).identity == "acb717ff7725794a9d6c75f8d1055a82"


def test_a_release_a_filter_and_a_file_beside_it_change_the_key_alone(tmp_path, monkeypatch):
    source, beside = file_source(TILE), tmp_path / "0.prj"
    sources = [source, without_noise(source, PREPARATION.classes)]
    found = [(digests(one).key, digests(one).identity) for one in sources]
    for text in ("feet", "metres"):
        beside.write_text(text)
        both = digests(replace(source, files=(TILE, beside)))
        found.append((both.key, both.identity))
    monkeypatch.setattr(keys, "_RELEASE", "99")
    found.append((digests(source).key, digests(source).identity))
    assert len({key for key, _ in found}) == 5 and {identity for _, identity in found} == {TILE_IDENTITY}


@pytest.mark.parametrize("options", [{"up": "y"}, {"units": "ft"}])
def test_options_that_move_the_points_change_both(options):
    plain, moved = digests(file_source(TILE)), digests(file_source(TILE, ReadOptions(**options)))
    assert moved.key != plain.key and moved.identity != plain.identity


def test_a_file_name_counts_only_in_a_data_set(tmp_path):
    sources = [file_source(shutil.copy(TILE, tmp_path / name)) for name in ("wall_1.laz", "door_1.LAZ")]
    assert len({digests(source).key for source in sources}) == 1
    assert len({digests(replace(source, group="Area_1")).key for source in sources}) == 2
