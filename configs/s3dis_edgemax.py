"""pb-jax's default network at 7 M parameters, on S3DIS Area 5. It is ours and from no paper, and we have not run it.

python data_prep/s3dis.py DOWNLOAD --config configs/s3dis_edgemax.py --out prepared/s3dis_edgemax
pb-jax train prepared/s3dis_edgemax --config configs/s3dis_edgemax.py --out runs/s3dis_edgemax
"""

from ml_collections import ConfigDict

from pb_jax import default_config
from pb_jax.data.classes import class_entries
from pb_jax.datasets import s3dis


def get_config() -> ConfigDict:
    config = default_config()
    config.data.update(classes=class_entries(s3dis.CLASSES), holdout=s3dis.HOLDOUT)
    config.data.update(preset="generic", features=("elevation", "rgb"), grid=0.04)
    config.crop.update(radius=3.0, max_points=30_000)
    config.batch.crops = 8
    config.augment.update(scale=0.2, contrast=0.2, drop_probability=0.2)
    config.model.update(width=64, growth=(2, 4, 8, 12, 12), blocks=(2, 3, 3, 3))
    config.optimizer.update(learning_rate=0.003, weight_decay=0.05)
    config.train.update(steps=60_000, validations=20)
    config.predict.margin = 2
    return config
