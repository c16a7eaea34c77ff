import numpy as np
import pytest

from pb_jax.airborne import roofs
from pb_jax.airborne.structures import StructureClasses, over_roof, with_house, with_yard
from pb_jax.data.crops import Crop
from pb_jax.errors import InputError
from pb_jax.io import PointCloud
from tests.helpers import calibrated_village, scene_of, village, village_experiment

CLASSES = ("ground=2", "building=6", "vegetation=5,3", "other=1")
BASE = {"data__classes": CLASSES, "data__features": ("height", "relief")}
INDICES = StructureClasses(other=3, ground=0, building=1)


def experiment_with(**changes):
    return village_experiment(**BASE | changes)


def crop_of(cloud, experiment, folder, radius=12.0):
    scene = scene_of(cloud, experiment, folder)
    return Crop.cut(
        scene, *scene.within(scene.extent / 2, radius, "cylinder"), scene.extent / 2, np.eye(3), experiment.pipeline
    )


def field(side=30):
    xy = np.random.default_rng(0).uniform(0, side, (6 * side**2, 2))
    colours = dict.fromkeys(("red", "green", "blue"), np.full(len(xy), 200, np.uint8))
    return PointCloud(np.pad(xy, ((0, 0), (0, 1))), {"label": np.full(len(xy), 2)} | colours)


@pytest.mark.parametrize(("build", "label", "top"), [(with_house, INDICES.building, 20), (with_yard, INDICES.other, 3)])
def test_all_that_is_raised_has_the_new_label_and_nothing_else_changes(tmp_path, build, label, top):
    crop = crop_of(field(), experiment_with(), tmp_path / "scene")
    before = crop.points.copy()
    for seed in range(20):
        built = build(crop, np.random.default_rng(seed), INDICES)
        raised = built.points[:, 2] > 0
        assert raised.any() and built.points[:, 2].max() < top and np.hypot(*built.points[:, :2].T).max() <= 12
        np.testing.assert_array_equal(built.labels, np.where(raised, label, INDICES.ground))
        np.testing.assert_array_equal(built.points[~raised], before[np.searchsorted(crop.rows, built.rows[~raised])])
        on_roof = np.isfinite(over_roof(built))
        assert on_roof.any() == (build is with_house)
        np.testing.assert_allclose(over_roof(built)[on_roof], built.points[on_roof, 2], atol=1e-5)
    assert (crop.points == before).all() and (crop.labels == INDICES.ground).all()


def test_a_generated_roof_is_a_target_and_does_not_show_the_colour_of_the_ground(tmp_path):
    experiment, rng = experiment_with(data__features=("rgb",)), np.random.default_rng(0)
    crop = crop_of(field(), experiment, tmp_path / "scene")
    built = with_house(crop, rng, INDICES).with_features(experiment.pipeline, rng)
    assert crop.with_features(experiment.pipeline, rng).features.all() and not built.features.any()
    assert (built.targets.labels == INDICES.building).any()


def test_a_crop_in_the_middle_of_a_wide_roof_knows_its_height(tmp_path):
    experiment, level = experiment_with(), field(80)
    hall = PointCloud(level.xyz + np.outer((np.abs(level.xyz[:, :2] - 40) < 25).all(axis=1), [0, 0, 6]), level.fields)
    low, high = (
        crop_of(one, experiment, tmp_path / str(i)).with_features(experiment.pipeline)
        for i, one in enumerate((level, hall))
    )
    assert np.ptp(high.points[:, 2]) == 0 and not low.features.any()
    np.testing.assert_allclose(high.features[:, [0, 3]] / [[np.arcsinh(3), np.arcsinh(48) / 2]], 1, atol=1e-5)


def test_a_large_raster_gives_the_same_roofs_in_windows(monkeypatch):
    x, y = np.mgrid[1:3000:2, 1:100:2].reshape(2, -1)
    points = np.column_stack([x, y, 6.0 * ((x % 110 > 30) & (np.abs(y - 50) < 30) & (x < 2900))])
    whole = roofs.roof_table([points], 0.3)
    monkeypatch.setattr(roofs, "_WINDOW_PIXELS", 1000)
    np.testing.assert_array_equal(roofs.roof_table(np.array_split(points, 7), 0.3), whole)
    np.testing.assert_array_equal(np.maximum(roofs.heights_over_roofs(whole, points, 0.3), 0), points[:, 2])


@pytest.mark.parametrize(
    ("changes", "recoded", "expected"),
    [
        ({}, {}, (True, True)),
        ({"data__classes": CLASSES[:3]}, {}, (True, False)),
        ({"data__classes": (*CLASSES, "fence=65")}, {}, (True, False)),
        ({"augment__houses": 0}, {}, (False, True)),
        ({"data__features": ("height", "z")}, {}, (False, False)),
        ({"data__classes": ("plants=5,3", "rest=2,6")}, {}, (False, False)),
        ({}, {2: 6, 6: 2}, (False, False)),
        ({}, {5: 6, 6: 5}, (False, False)),
        ({}, {6: 1}, (False, False)),
    ],
)
def test_structures_are_the_default_only_where_their_labels_would_be_true(tmp_path, changes, recoded, expected):
    cloud = village()
    labels = np.array([recoded.get(code, code) for code in range(10)])[cloud.fields["label"]]
    _, experiment = calibrated_village(tmp_path, PointCloud(cloud.xyz, {"label": labels}), **BASE | changes)
    augment = experiment.settings.augment
    assert (augment.houses > 0, augment.yards > 0) == expected


def test_asking_for_structures_without_their_classes_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"augment\.yards needs a class each for the codes 1"):
        calibrated_village(tmp_path, augment__yards=0.5)


def test_only_features_that_ask_for_roofs_have_a_scene_searched(tmp_path):
    for name, changes in {"asked": {}, "off": {"data__roofs": False}, "other": {"data__features": "one,z"}}.items():
        crop_of(field(), experiment_with(**changes), tmp_path / name)
    assert [path.parent.name for path in tmp_path.glob("*/roofs.npy")] == ["asked"]
