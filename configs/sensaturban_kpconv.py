"""Push-the-Boundary on KPConv, SensatUrban. The paper reports 59.7 test mIoU; we have not run it.

python data_prep/sensaturban.py DOWNLOAD --out prepared/sensaturban
pb-jax train prepared/sensaturban --config configs/sensaturban_kpconv.py --out runs/sensaturban_kpconv
"""

from pathlib import Path

from ml_collections import ConfigDict

from pb_jax import load_config
from pb_jax.data.classes import class_entries
from pb_jax.datasets import sensaturban


def get_config() -> ConfigDict:
    config = load_config(Path(__file__).with_name("s3dis_kpconv.py"))  # the same network and optimizer
    config.data.update(
        classes=class_entries(sensaturban.CLASSES),
        features=("one", "rgb", "z"),
        grid=0.2,
        boundary_on="grid",
        holdout=sensaturban.HOLDOUT,
    )
    config.crop.radius = 9.0
    config.optimizer.stages = 550
    config.train.steps = 600 * 550
    return config
