"""Push-the-Boundary on PointNet++, S3DIS Area 5, with normals. The paper reports 55.1 mIoU; we have not run it.

python data_prep/s3dis.py DOWNLOAD --config configs/s3dis_pointnet2.py --out prepared/s3dis_raw
pb-jax train prepared/s3dis_raw --config configs/s3dis_pointnet2.py --out runs/s3dis_pointnet2
"""

from ml_collections import ConfigDict

from pb_jax import paper_config
from pb_jax.data.classes import class_entries
from pb_jax.datasets import s3dis


def get_config() -> ConfigDict:
    config = paper_config()
    config.data.update(
        classes=class_entries(s3dis.CLASSES),
        features=("column_xyz", "rgb", "normal", "room_xyz"),
        grid=0.05,  # only a scale: the balls' radii are 2, 4, 8 and 16 times this
        subsample=False,
        holdout=s3dis.HOLDOUT,
    )
    config.crop.update(shape="column", radius=0.5, max_points=4096, resample=True)
    config.batch.crops = 16
    config.augment.update(flip=False, scale=0.0, jitter=0.0, drop=())
    config.model.update(backbone="pointnet2", width=128, k=4)
    config.optimizer.update(name="adam", learning_rate=1e-3, weight_decay=1e-4, beta2=0.999, norm_rate=0.1)
    config.optimizer.update(schedule="staircase", stages=32 / 10, decay=0.7, norm_decay=0.5)
    config.train.update(steps=2973 * 32, validations=32)
    config.predict.views = ((0, 1.0),)  # votes draw other points, and do not turn the room
    return config
