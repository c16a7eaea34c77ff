"""Push-the-Boundary on KPConv, S3DIS Area 5, with normals. The paper reports 67.2 mIoU; we have not run it.

python data_prep/s3dis.py DOWNLOAD --out prepared/s3dis
pb-jax train prepared/s3dis --config configs/s3dis_kpconv.py --out runs/s3dis_kpconv
"""

from ml_collections import ConfigDict

from pb_jax import paper_config
from pb_jax.data.classes import class_entries
from pb_jax.datasets import s3dis


def get_config() -> ConfigDict:
    config = paper_config()
    config.data.update(
        classes=class_entries(s3dis.CLASSES),
        features=("one", "rgb", "z", "normal"),
        grid=0.05,
        boundary_on="raw",
        holdout=s3dis.HOLDOUT,
    )
    config.crop.update(shape="sphere", radius=1.5)
    config.batch.update(crops=6, whole=0.9)
    config.augment.update(scale=0.2, drop=("rgb",))
    config.model.update(width=128, blocks=2)
    config.optimizer.update(name="sgd", learning_rate=0.01, momentum=0.98, weight_decay=1e-3, norm_rate=0.02)
    config.optimizer.update(schedule="staircase", stages=500, decay=0.1 ** (1 / 150))
    config.train.update(steps=300 * 500, validations=100)
    return config
