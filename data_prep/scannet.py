"""Prepares ScanNet: python data_prep/scannet.py DOWNLOAD --out DIR [options of pb-jax prepare]"""

import sys
from pathlib import Path

from pb_jax.cli import main

CONFIG = Path(__file__).parents[1] / "configs" / "scannet_minkunet_retro.py"

if __name__ == "__main__":
    # A later --config replaces this one.
    main(["prepare", "--dataset", "scannet", "--config", str(CONFIG), *sys.argv[1:]])
