"""Retro-FPN on MinkUNet at 5 cm, SemanticKITTI. The paper reports 68.0 mIoU on the test set; we have not run it.

python data_prep/semantickitti.py DOWNLOAD --out prepared/semantickitti
pb-jax train prepared/semantickitti --config configs/semantickitti_minkunet_retro.py --out RUN
pb-jax evaluate RUN prepared/semantickitti --votes 1
"""

from ml_collections import ConfigDict

from pb_jax import paper_config
from pb_jax.data.classes import class_entries
from pb_jax.datasets import semantickitti


def get_config() -> ConfigDict:
    config = paper_config()
    config.data.update(classes=class_entries(semantickitti.CLASSES), holdout=semantickitti.HOLDOUT, score_absent=True)
    config.data.update(features=("sensor_xyz", "remission"), grid=0.05, subsample=False)
    config.crop.update(shape="sphere", centre="scene", radius=400.0, max_points=80_000, keep="random")  # a whole scan
    config.batch.crops = 4
    config.augment.update(flip=False, scale=0.05, isotropic=True, jitter=0.0, drop=())
    config.model.update(backbone="minkunet", width=128, blocks=2, decoder_blocks=2, decoder_widths=(96, 96, 128, 256))
    config.model.update(retro=True, streams=())
    config.retro.rates = (1, 4, 4, 4, 1)
    config.optimizer.update(name="sgd", learning_rate=0.24, nesterov=True, weight_decay=1e-4, norm_rate=0.1)
    config.optimizer.update(schedule="cosine", stages=2, decay=0.4)  # 15 epochs from 0.24, then 15 from 0.096
    config.train.update(steps=30 * 19_130 // 4, validations=30)  # epochs × scans / batch
    config.predict.update(max_points=1_000_000, views=tuple((72 * turn, 1.0) for turn in range(5)))
    return config
