import json

import numpy as np
import pytest

from pb_jax.io import COLOUR, PointCloud
from pb_jax.runs import profile
from tests.helpers import scene_of, village, village_experiment

EXPERIMENT = village_experiment(data__features="z,rgb,intensity,band")


def cloud(seed=1, points=6000, unit=1.0, lift=0.0, **scales):
    plain, rng = village(seed, points), np.random.default_rng(seed)
    fields = {name: rng.uniform(20, 200, points) for name in (*COLOUR, "intensity", "band")}
    fields |= {name: fields[name] * scale + shift for name, (scale, shift) in scales.items()}
    return PointCloud(plain.xyz / unit + np.array([0, 0, lift]), dict(plain.fields) | fields)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    scene = scene_of(cloud(0), EXPERIMENT, tmp_path_factory.mktemp("trained") / "scene")
    return json.loads(json.dumps(profile.profile([scene] * 1000, EXPERIMENT.pipeline)))


@pytest.mark.parametrize(
    ("changes", "word"),
    [
        ({}, None),
        ({"points": 3000}, None),
        ({"points": 18_000}, None),
        ({"intensity": (300, 5), "band": (1.5, 40), "lift": 3} | dict.fromkeys(COLOUR, (257, 0)), None),
        ({"points": 600}, "sparser"),
        ({"points": 60_000}, "denser"),
        ({"unit": 0.3048}, "not in metres"),
        ({"unit": 1000}, "not in metres"),
        ({"lift": 300}, "its z"),
        ({"band": (256, 0)}, "its band"),
        ({"band": (1 / 255, 0)}, "its band"),
        ({"intensity": (0, 7)}, "intensity hardly varies"),
    ],
)
def test_large_differences_are_named_and_ordinary_ones_are_not(trained, tmp_path, changes, word):
    found = profile.differences(
        trained, scene_of(cloud(**changes), EXPERIMENT, tmp_path / "scene"), EXPERIMENT.pipeline.features
    )
    assert word in " ".join(found) if word else found == []
