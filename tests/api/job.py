"""What the tests of one small run of the default model share. conftest.py trains it."""

from dataclasses import replace

import pb_jax
from pb_jax import PointCloud
from tests.helpers import CLASSES, ROOT, TINY

STEPS = 150
ON_CELLS = ROOT / "tests/stored/0.1.0/run"  # a KPConv, which labels the cells of crops


def train(home, out, **options):
    options = {"val": home / "val.laz", "classes": CLASSES, "overrides": TINY, "steps": STEPS} | options
    return pb_jax.train(home / "train", out, checkpoint_every=40, **options)


def part(cloud, rows):
    return PointCloud(cloud.xyz[rows], {name: values[rows] for name, values in cloud.fields.items()})


def changed(run, changes):
    return replace(run, experiment=run.experiment.updated(changes))


def labels_in(path):
    return pb_jax.read_cloud(path).fields["label"]
