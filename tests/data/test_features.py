import numpy as np
import pytest

from pb_jax import PointCloud
from pb_jax.data.crops import Crop
from tests.helpers import scene_of, village, village_experiment


@pytest.mark.parametrize(("drop", "warned"), [("returns", False), ("", True)])
def test_one_echo_throughout_and_none_at_all_both_mean_no_echoes(tmp_path, capsys, drop, warned):
    cloud, experiment = village(points=500), village_experiment(data__features="returns", augment__drop=drop)
    for value in (0, 1, None):
        echoes = dict.fromkeys(("return_number", "number_of_returns"), np.full(500, value)) if value is not None else {}
        scene = scene_of(PointCloud(cloud.xyz, dict(cloud.fields) | echoes), experiment, tmp_path / str(value))
        experiment.pipeline.features.check(scene, experiment.settings)
        assert ("no multiple echoes" in capsys.readouterr().err) == warned
        rows = np.arange(len(scene))
        crop = Crop.cut(scene, rows, rows, np.zeros(3), np.eye(3), experiment.pipeline)
        assert not crop.with_features(experiment.pipeline).features.any()
