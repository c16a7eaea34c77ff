"""The recipe of the model that ships as `airborne`. docs/airborne.md describes its data and gives its scores.

pb-jax train CORPUS/train --config configs/airborne.py --out runs/airborne
pb-jax export runs/airborne --out pb_jax/weights/airborne.pbjax --overwrite

It has no --val, which would calibrate the confidence on sites whose licence is share-alike.
"""

from ml_collections import ConfigDict

from pb_jax import default_config

CLASSES = ("other=1", "ground=2", "vegetation=5,3,4", "building=6", "noise=7,18")
# What the corpus's other codes leave open. Most of its producers only tell the ground from the rest.
PARTIAL_LABELS = (
    "other|vegetation|building=64",
    "other|vegetation=65",
    "other|ground=9",
    "other|building=17",
    "other|ground|vegetation|building=0",
)


def get_config() -> ConfigDict:
    config = default_config()
    config.data.update(preset="airborne", classes=CLASSES + PARTIAL_LABELS, grid=0.7)
    config.data.update(features=("elevation", "climb", "echoes"))
    config.crop.update(radius=22.0, max_points=4096, balance=0.5, cloud_balance=0.6)
    config.batch.update(crops=3.0, raw_share=0.75)
    config.augment.update(densities=(0.08, 20.0), thin_probability=0.85, mirror=0.5, scale=0.2, drop_probability=0.3)
    config.augment.update(slope=0.8, landforms=0.5, clearings=0.25, walls=0.3, bridges=0.04, towns=0.25, halls=0.12)
    config.augment.update(noise=0.1, strips=0.25, outliers=0.3)
    config.loss.update(class_weights=(2.0, 1.0, 1.0, 1.3, 2.0), jaccard=0.0, lambda2=0.3)
    config.optimizer.update(learning_rate=0.005, weight_decay=0.03, warm_up=0.02)
    config.train.update(steps=10_000)
    config.predict.update(asprs=True)
    return config
