import numpy as np

import pb_jax
from pb_jax import PointCloud
from pb_jax.api.inputs import Inputs
from pb_jax.api.planning.splits import labelled_scenes, without_copies
from tests.helpers import village, village_experiment


def test_a_validation_tile_stays_out_of_training_in_any_format_and_order(tmp_path):
    cloud, experiment = village(), village_experiment()
    order = np.random.default_rng(0).permutation(len(cloud))
    shuffled = PointCloud(cloud.xyz[order], {name: values[order] for name, values in cloud.fields.items()})
    for name, own in {"val.laz": cloud, "a.las": cloud, "b.ply": shuffled, "c.las": village(1)}.items():
        pb_jax.write_cloud(tmp_path / name, own)
    *training, val = labelled_scenes(Inputs.of(tmp_path), experiment.settings, experiment.pipeline.features, tmp_path)
    assert [scene.name for scene in without_copies([val], training)] == [str(tmp_path / "c.las")]
