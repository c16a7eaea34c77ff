from dataclasses import replace

import numpy as np
import pytest

from pb_jax.airborne.structures import LasClasses, with_hall, with_town
from pb_jax.errors import InputError
from pb_jax.io import PointCloud
from tests.helpers import calibrated_village, central_crop, level_field, village, village_experiment

INDICES = LasClasses(ground=0, building=1, noise=-1, other=3)
EXPERIMENT = village_experiment(data__features="rgb")


def test_all_that_is_raised_is_a_building_and_nothing_else_changes(tmp_path):
    crop = central_crop(level_field(), EXPERIMENT, tmp_path / "scene")
    before = crop.points.copy()
    for seed in range(20):
        built = with_town(crop, np.random.default_rng(seed), INDICES, 12.0)
        raised = built.points[:, 2] > 0
        assert 2 < built.points[:, 2].max() < 22
        np.testing.assert_array_equal(built.labels, np.where(raised, INDICES.building, INDICES.ground))
        np.testing.assert_array_equal(built.points[:, :2], before[:, :2])
        np.testing.assert_array_equal(built.points[~raised], before[~raised])
    assert (crop.points == before).all() and (crop.labels == INDICES.ground).all()


def test_a_wide_raised_level_is_a_hall_only_if_the_ground_is_seen_beyond_it(tmp_path):
    field = central_crop(level_field(170), EXPERIMENT, tmp_path / "scene", radius=85.0)
    field = replace(field, rank=np.where(field.rank < (12 / 85) ** 2, field.rank, np.inf))  # the rest only surrounds it

    def halls(crop):
        built = (with_hall(crop, np.random.default_rng(seed), INDICES, 12.0) for seed in range(30))
        raised = [one.labels[one.points[:, 2] > 1] for one in built]
        return np.mean([INDICES.ground not in labels for labels in raised if len(labels)])

    assert 0.5 < halls(field) < 0.9 and halls(field.taken(np.flatnonzero(field.own))) < 0.1


def test_a_generated_roof_is_a_target_and_does_not_show_the_colour_of_the_ground(tmp_path):
    crop, rng = central_crop(level_field(), EXPERIMENT, tmp_path / "scene"), np.random.default_rng(0)
    built = with_town(crop, rng, INDICES, 12.0).with_features(EXPERIMENT.pipeline, rng)
    assert crop.with_features(EXPERIMENT.pipeline, rng).features.all() and not built.features.any()
    assert (built.targets.labels == INDICES.building).any()


def test_a_town_in_a_wood_has_single_echoes_and_no_trees_in_it(tmp_path):
    ground = level_field().xyz
    wooded = np.arange(len(ground)) % 2
    crowns = ground[wooded == 1] + [0, 0, 2]
    fields = {
        "label": np.r_[np.full(len(ground), 2), np.full(len(crowns), 5)],
        "return_number": np.r_[1 + wooded, np.ones(len(crowns), int)],
        "number_of_returns": np.r_[1 + wooded, np.full(len(crowns), 2)],
    }
    experiment = village_experiment(raw=True, data__features="echoes")
    crop = central_crop(PointCloud(np.vstack([ground, crowns]), fields), experiment, tmp_path / "scene")
    built = with_town(crop, np.random.default_rng(0), INDICES, 12.0)
    roof = built.labels == INDICES.building
    assert roof.sum() > 500 and (built.scene.field(built.scene.cells[built.rows[roof]], "number_of_returns") == 1).all()
    assert (built.labels < 2).sum() == (crop.labels == 0).sum()  # each pulse keeps its last echo
    under_roof, left = ({*map(tuple, built.points[own, :2])} for own in (roof, built.labels == 2))
    assert not under_roof & left


def test_nothing_is_built_without_ground(tmp_path):
    cloud = level_field()
    cloud.fields["label"][:] = 5
    crop = central_crop(cloud, EXPERIMENT, tmp_path / "scene")
    assert all(build(crop, np.random.default_rng(0), INDICES, 12.0) is crop for build in (with_town, with_hall))


@pytest.mark.parametrize(
    ("changes", "recoded", "expected"),
    [
        ({}, {}, (True, True)),
        ({"raw": False, "data__features": ("height", "relief")}, {}, (True, True)),
        ({"augment__towns": 0}, {}, (False, True)),
        ({"data__features": ("elevation", "z")}, {}, (False, False)),
        ({"data__classes": ("plants=5,3", "rest=2,6")}, {}, (False, False)),
        ({}, {2: 6, 6: 2}, (False, False)),
        ({}, {5: 6, 6: 5}, (False, False)),
        ({}, {6: 1}, (False, False)),
    ],
)
def test_buildings_are_the_default_only_where_their_labels_would_be_true(tmp_path, changes, recoded, expected):
    cloud = village()
    labels = np.array([recoded.get(code, code) for code in range(10)])[cloud.fields["label"]]
    shapes = {"raw": True, "data__features": "elevation", "batch__capacities": (512, 256)}
    _, experiment = calibrated_village(tmp_path, PointCloud(cloud.xyz, {"label": labels}), **shapes | changes)
    augment = experiment.settings.augment
    assert (augment.towns > 0, augment.halls > 0) == expected


def test_asking_for_buildings_without_their_classes_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"augment\.towns and augment\.halls need a class for the code 2"):
        calibrated_village(tmp_path, augment__halls=0.5, data__classes=("ground=2", "vegetation=5,3"))
