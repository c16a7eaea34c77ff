"""Retro-FPN on MinkUNet18A at 5 cm, ScanNet v2. We have not run it.

python data_prep/scannet.py DOWNLOAD --out prepared/scannet
pb-jax train prepared/scannet --config configs/scannet_minkunet_retro.py --out RUN
pb-jax evaluate RUN prepared/scannet --votes 7
"""

from pathlib import Path

from ml_collections import ConfigDict

from pb_jax import load_config
from pb_jax.data.classes import class_entries
from pb_jax.datasets import scannet


def get_config() -> ConfigDict:
    config = load_config(Path(__file__).with_name("s3dis_minkunet_retro.py"))
    config.data.update(classes=class_entries(scannet.CLASSES), holdout=scannet.HOLDOUT)
    config.crop.max_points = None
    config.augment.flip = True
    config.retro.update(k=16, weights=(2.0, 1.6, 1.2, 0.8, 0.4))
    config.optimizer.update(schedule="staircase", milestones=(0.6, 0.8), decay=0.1)
    config.train.steps = 100 * 6 * 1201 // 16  # epochs × repeats × scans / batch
    return config
