"""Data sets by name. Each is a module with `CLASSES`, `HOLDOUT` and `sources(root, merge_rooms)`.

One with a test server also has `SUBMISSION`, and one whose mIoU counts absent classes as zero has `SCORE_ABSENT`.
"""

from pb_jax.datasets import s3dis, scannet, semantickitti, sensaturban

DATASETS = {"s3dis": s3dis, "scannet": scannet, "semantickitti": semantickitti, "sensaturban": sensaturban}
