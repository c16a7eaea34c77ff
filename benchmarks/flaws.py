"""The flaws of real deliveries, each as a function from a clean cloud to a flawed copy."""

import numpy as np

from pb_jax import PointCloud
from pb_jax.io import LABEL


def _raised(cloud: PointCloud, metres: np.ndarray) -> PointCloud:
    return PointCloud(cloud.xyz + np.outer(metres, [0, 0, 1]), dict(cloud.fields))


def _chosen(cloud: PointCloud, share: float) -> np.ndarray:
    return np.random.default_rng(0).random(len(cloud)) < share


def _noisy(cloud: PointCloud) -> PointCloud:
    return _raised(cloud, np.random.default_rng(0).normal(0, 0.05, len(cloud)))


def _thinned(cloud: PointCloud) -> PointCloud:
    kept = _chosen(cloud, 0.25)
    return PointCloud(cloud.xyz[kept], {name: values[kept] for name, values in cloud.fields.items()})


def _with_low_outliers(cloud: PointCloud) -> PointCloud:
    return _raised(cloud, -np.random.default_rng(1).uniform(10, 40, len(cloud)) * _chosen(cloud, 0.001))


FLAWS = {
    "5 cm of noise on z": _noisy,
    "half the points 10 cm higher": lambda cloud: _raised(cloud, 0.1 * _chosen(cloud, 0.5)),
    "a quarter of the points": _thinned,
    "no echoes or intensity": lambda cloud: PointCloud(cloud.xyz, {LABEL: cloud.fields[LABEL]}),
    "0.1% low outliers": _with_low_outliers,
}
