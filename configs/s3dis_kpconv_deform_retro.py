"""Retro-FPN on deformable KPConv, S3DIS Area 5. The paper reports 70.7 mIoU; we have not run it.

python data_prep/s3dis.py DOWNLOAD --config configs/s3dis_kpconv_deform_retro.py --out prepared/s3dis_3cm
pb-jax train prepared/s3dis_3cm --config configs/s3dis_kpconv_deform_retro.py --out RUN
pb-jax evaluate RUN prepared/s3dis_3cm --votes 10
"""

from pathlib import Path

from ml_collections import ConfigDict

from pb_jax import load_config


def get_config() -> ConfigDict:
    config = load_config(Path(__file__).with_name("s3dis_kpconv_retro.py"))
    config.model.backbone = "kpconv_deform"
    config.retro.k = 16
    return config
