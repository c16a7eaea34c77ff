"""Data sets by name. Each is a module with `CLASSES`, `HOLDOUT` and `sources(root, merge_rooms)`."""

from pb_jax.datasets import s3dis, sensaturban

DATASETS = {"s3dis": s3dis, "sensaturban": sensaturban}
