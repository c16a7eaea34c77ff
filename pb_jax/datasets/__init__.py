"""The public data sets that `prepare` knows by name. Yours needs no entry here: see docs/datasets.md.

Each is a module with these names:

- `sources(root, merge_rooms)` lists the clouds of a download, as `Source` objects.
- `CLASSES` gives each class's codes, and `HOLDOUT` the groups that validate unless a config names others.
- `SUBMISSION` is the format of its test server, if it has one.
- `SCORE_ABSENT` is set if its mIoU counts absent classes as zero.
"""

from pb_jax.datasets import s3dis, scannet, semantickitti, sensaturban

DATASETS = {"s3dis": s3dis, "scannet": scannet, "semantickitti": semantickitti, "sensaturban": sensaturban}
