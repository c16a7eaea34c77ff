"""Retro-FPN on Point Transformer V2, ScanNet v2. We have not run it.

python data_prep/scannet.py DOWNLOAD --config configs/scannet_ptv2_retro.py --out prepared/scannet_2cm
pb-jax train prepared/scannet_2cm --config configs/scannet_ptv2_retro.py --out RUN
pb-jax evaluate RUN prepared/scannet_2cm --votes 13
"""

from ml_collections import ConfigDict

from pb_jax import paper_config
from pb_jax.data.classes import class_entries
from pb_jax.datasets import scannet


def get_config() -> ConfigDict:
    config = paper_config()
    config.data.update(classes=class_entries(scannet.CLASSES), holdout=scannet.HOLDOUT)
    config.data.update(features=("centred_xyz", "mesh_normal", "signed_rgb"), grid=0.02, subsample=False)
    config.crop.update(shape="sphere", centre="scene", radius=50.0, max_points=100_000, voxels=True)  # a whole scan
    config.batch.crops = 12
    config.augment.update(tilt=180 / 64, isotropic=True, jitter=0.005, elastic=((0.2, 0.4), (0.8, 1.6)))
    config.augment.update(thin_probability=0.2, thin_shares=(0.2, 0.2), mix=0.8)
    config.augment.update(drop=(), contrast=0.2, colour_shift=0.05, colour_noise=0.05)
    config.model.update(backbone="ptv2", width=128, blocks=(2, 2, 6, 2), decoder_blocks=1, drop_path=0.3)
    config.model.update(retro=True, streams=(), precision="bfloat16", remat=True)
    config.retro.update(width=48, k=(12, 12, 16, 16, 12), rates=(1, 4, 1, 1, 1))
    config.optimizer.update(learning_rate=5e-3, weight_decay=0.02, momentum=0.95, beta2=0.999, norm_rate=0.1)
    config.optimizer.update(warm_up=0.05, first_rate=0.1, momentum_dip=0.1)
    config.train.update(steps=900 * 1201 // 12, validations=100)  # passes × scans / batch
    views = [(degrees, scale) for scale in (1.0, 0.95, 1.05) for degrees in (0, 90, 180, 270)]
    config.predict.update(max_points=1_000_000, passes=True, views=(*views, (180, 1.0)))  # the last flips x and y
    return config
