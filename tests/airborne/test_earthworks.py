from dataclasses import replace

import numpy as np
import pytest

from pb_jax.airborne.earthworks import with_bridge, with_clearing, with_wall
from pb_jax.airborne.structures import LasClasses
from pb_jax.config import ClassTable
from tests.helpers import central_crop, level_field, village_experiment

CLASSES = LasClasses(ground=0, building=1, noise=2, other=3, bridge=4)


@pytest.fixture(scope="module")
def crop(tmp_path_factory):
    return central_crop(level_field(), village_experiment(data__features="one"), tmp_path_factory.mktemp("a") / "scene")


def drawn(change, crop, *arguments):
    return [change(crop, np.random.default_rng(seed), CLASSES, *arguments) for seed in range(40)]


def test_the_ground_behind_a_wall_stays_ground_and_only_a_thin_line_becomes_other(crop):
    crops = drawn(with_wall, crop, 12.0)
    z, labels = np.array([one.points[:, 2] for one in crops]), np.array([one.labels for one in crops])
    assert not crop.points[:, 2].any() and not crop.labels.any()
    assert (z[labels == 0] > 1).mean() > 0.1 and (z[labels == 0] < -1).mean() > 0.03
    assert set(labels.flat) == {0, 3} and 0.002 < (labels == 3).mean() < 0.03


def test_a_bridge_stays_level_over_its_cutting(crop):
    for one in drawn(with_bridge, crop, 12.0):
        deck = one.points[one.labels == 4, 2]
        assert len(deck) and np.median(deck) == 0 and deck.min() == 0 and deck.max() <= 1.2
        assert one.points[one.labels == 0, 2].min() < -2


def test_a_clearing_removes_plants_and_keeps_all_ground(crop):
    wooded = replace(crop, labels=np.arange(len(crop)) % 2 * 5)
    counts = np.array([np.bincount(one.labels, minlength=6) for one in drawn(with_clearing, wooded)])
    assert (counts[:, 0] == (wooded.labels == 0).sum()).all()
    assert counts[:, 5].min() == 0 and 0 < counts[:, 5].mean() < 0.3 * counts[0, 0]


def test_a_bridge_takes_the_partial_label_of_its_code():
    table = ClassTable.parse(["other=1", "ground=2", "building=6", "other|building=17"])
    assert LasClasses.of(table) == LasClasses(ground=1, building=2, noise=-1, other=0, bridge=3)
