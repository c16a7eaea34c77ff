import numpy as np
import pytest

from pb_jax.config.settings import CropSettings
from pb_jax.data import centres
from pb_jax.data.centres import Centres
from pb_jax.errors import InputError
from pb_jax.io import PointCloud
from tests.helpers import scene_of, village, village_experiment


def lattice(codes, folder):
    """A scene of 20 × 20 points, so far apart that each is a candidate."""
    xyz = np.indices((20, 20, 1)).reshape(3, -1).T * 2.0
    return scene_of(PointCloud(xyz, {"label": np.resize(codes, 400)}), village_experiment(data__features="one"), folder)


def drawn(found, count):
    rng = np.random.default_rng(0)
    return [(scene, *point) for scene, point in (found.draw(rng) for _ in range(count))]


@pytest.mark.parametrize("sampled", [512, 12])
@pytest.mark.parametrize(("balance", "share"), [(0, 1 / 8), (1, 1 / 2)])
def test_classes_get_their_share_however_little_is_sampled(tmp_path, monkeypatch, sampled, balance, share):
    monkeypatch.setattr(centres, "_PIECE_CELLS", 20)
    monkeypatch.setattr(centres, "_SAMPLED_PIECES", sampled)
    scenes = [lattice(codes, tmp_path / str(n)) for n, codes in enumerate(([2], [2, 2, 2, 6], [9]))]
    label_at = {(scene, *cell["point"]): cell["label"] for scene in scenes for cell in scene.cells}
    places = drawn(Centres(scenes, CropSettings(radius=5, balance=balance)), 2000)
    labels = np.array([label_at[place] for place in places])
    assert labels.min() == 0 and labels.mean() == pytest.approx(share, rel=0.25)
    assert len(set(places)) > 600  # of 800, of which the short sample holds 240


def test_little_is_read_and_only_once(tmp_path, monkeypatch):
    scenes, read, assign = [scene_of(village(), village_experiment(), tmp_path / "scene")], [], centres.assign_cells
    monkeypatch.setattr(centres, "_PIECE_CELLS", 100)
    monkeypatch.setattr(centres, "_SAMPLED_PIECES", 4)
    monkeypatch.setattr(centres, "assign_cells", lambda points, size: read.append(len(points)) or assign(points, size))
    first, again = (
        Centres(scenes, CropSettings(radius=6, balance=0.5)),
        Centres(list(scenes), CropSettings(radius=6, balance=0.5)),
    )
    assert sum(read) <= 400 < len(scenes[0])
    Centres(scenes, CropSettings(radius=7, balance=0.5))
    assert len(read) == 8
    assert drawn(first, 20) == drawn(again, 20) == drawn(Centres(scenes, CropSettings(radius=6, balance=0.5)), 20)


def test_sparse_labels_are_found_and_none_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr(centres, "_PIECE_CELLS", 10)
    monkeypatch.setattr(centres, "_SAMPLED_PIECES", 1)
    one = lattice([2] + [9] * 399, tmp_path / "one")
    assert set(drawn(Centres([one], CropSettings(radius=5, balance=0.5)), 5)) == {(one, 0, 0, 0)}
    with pytest.raises(InputError, match="no training point"):
        Centres([lattice([9], tmp_path / "none")], CropSettings(radius=5, balance=0.5))


@pytest.mark.parametrize(("cloud_balance", "share"), [(0, 1 / 17), (0.5, 1 / 5), (1, 1 / 2)])
def test_cloud_balance_lifts_a_small_cloud_and_keeps_all_its_places(tmp_path, cloud_balance, share):
    codes = {"large": [2], "small": [2] + [9] * 15, "unlabelled": [9]}
    scenes = [lattice(own, tmp_path / name) for name, own in codes.items()]
    places = drawn(Centres(scenes, CropSettings(radius=5, cloud_balance=cloud_balance)), 3000)
    in_small = [place for place in places if place[0] is scenes[1]]
    assert len(in_small) / 3000 == pytest.approx(share, rel=0.15) and len(set(in_small)) == 25
