"""Retro-FPN on MinkUNet18A at 5 cm, S3DIS Area 5. The paper reports 69.5 mIoU; we have not run it.

python data_prep/s3dis.py DOWNLOAD --config configs/s3dis_minkunet_retro.py --out prepared/s3dis_raw
pb-jax train prepared/s3dis_raw --config configs/s3dis_minkunet_retro.py --out RUN
pb-jax evaluate RUN prepared/s3dis_raw --votes 7
"""

from ml_collections import ConfigDict

from pb_jax import paper_config
from pb_jax.data.classes import class_entries
from pb_jax.datasets import s3dis


def get_config() -> ConfigDict:
    config = paper_config()
    config.data.update(classes=class_entries(s3dis.CLASSES), holdout=s3dis.HOLDOUT)
    config.data.update(features=("signed_rgb",), grid=0.05, subsample=False)
    config.crop.update(shape="sphere", centre="scene", radius=50.0, max_points=80_000)  # a whole room
    config.batch.crops = 16
    config.augment.update(flip=False, tilt=180 / 64, isotropic=True, jitter=0.0, elastic=((0.2, 0.4), (0.8, 1.6)))
    config.augment.update(drop=(), contrast=0.2, colour_shift=0.1, colour_noise=0.05, hue=True)
    config.model.update(backbone="minkunet", width=128, blocks=2, decoder_blocks=2, stem=5, retro=True, streams=())
    config.optimizer.update(name="sgd", learning_rate=0.1, momentum=0.98, weight_decay=1e-4, norm_rate=0.1)
    config.optimizer.schedule = "poly"
    config.train.update(steps=100 * 10 * 204 // 16, validations=100)  # epochs × repeats × rooms / batch
    config.predict.update(max_points=1_000_000, average="logits")
    return config
