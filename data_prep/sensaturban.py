"""Prepares the SensatUrban download: python data_prep/sensaturban.py DOWNLOAD --out DIR [options of pb-jax prepare]"""

import sys
from pathlib import Path

from pb_jax.cli import main

CONFIG = Path(__file__).parents[1] / "configs" / "sensaturban_kpconv.py"

if __name__ == "__main__":
    # A later --config replaces this one.
    main(["prepare", "--dataset", "sensaturban", "--config", str(CONFIG), *sys.argv[1:]])
