"""Plain KPConv, SensatUrban. The paper reports 57.6 test mIoU; we have not run it.

pb-jax train prepared/sensaturban --config configs/sensaturban_kpconv_baseline.py --out runs/baseline
"""

from pathlib import Path

from ml_collections import ConfigDict

from pb_jax import load_config


def get_config() -> ConfigDict:
    config = load_config(Path(__file__).with_name("sensaturban_kpconv.py"))
    config.model.update(streams=(), upsampling="nearest")
    return config
