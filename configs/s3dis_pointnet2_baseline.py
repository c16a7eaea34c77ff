"""Plain PointNet++, S3DIS Area 5, with normals. The paper reports 53.9 mIoU; we have not run it.

pb-jax train prepared/s3dis_raw --config configs/s3dis_pointnet2_baseline.py --out runs/baseline
"""

from pathlib import Path

from ml_collections import ConfigDict

from pb_jax import load_config


def get_config() -> ConfigDict:
    config = load_config(Path(__file__).with_name("s3dis_pointnet2.py"))
    config.model.update(streams=())
    return config
