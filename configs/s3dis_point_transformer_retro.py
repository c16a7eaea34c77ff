"""Retro-FPN on Point Transformer, S3DIS Area 5. The paper reports 73.0 mIoU; we have not run it.

python data_prep/s3dis.py DOWNLOAD --config configs/s3dis_point_transformer_retro.py --out prepared/s3dis_raw_4cm
pb-jax train prepared/s3dis_raw_4cm --config configs/s3dis_point_transformer_retro.py --out RUN
pb-jax evaluate RUN prepared/s3dis_raw_4cm --votes 1
"""

from ml_collections import ConfigDict

from pb_jax import paper_config
from pb_jax.data.classes import class_entries
from pb_jax.datasets import s3dis


def get_config() -> ConfigDict:
    config = paper_config()
    config.data.update(classes=class_entries(s3dis.CLASSES), holdout=s3dis.HOLDOUT)
    config.data.update(features=("corner_xyz", "rgb"), grid=0.04, subsample=False)
    config.crop.update(shape="sphere", centre="scene", radius=50.0, max_points=80_000, voxels=True)  # a whole room
    config.batch.crops = 4
    config.augment.update(rotate=False, flip=False, isotropic=True, jitter=0.0, drop=())
    config.augment.update(contrast=0.2, colour_shift=0.05, colour_noise=0.005, hue=True)
    config.model.update(backbone="point_transformer", width=128, blocks=(2, 3, 5, 2), decoder_blocks=1)
    config.model.update(retro=True, streams=())
    config.retro.update(heads=1, k=16, head_norm=True)
    config.optimizer.update(name="sgd", learning_rate=0.1, weight_decay=1e-4, norm_rate=0.1)
    config.optimizer.update(schedule="staircase", milestones=(0.6, 0.8), decay=0.1)
    config.train.update(steps=100 * 10 * 204 // 4, validations=100)  # epochs × repeats × rooms / batch
    config.predict.update(passes=True, average="logits")
    return config
