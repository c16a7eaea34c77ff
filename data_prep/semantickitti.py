"""Prepares SemanticKITTI: python data_prep/semantickitti.py DOWNLOAD --out DIR [options of pb-jax prepare]"""

import sys
from pathlib import Path

from pb_jax.cli import main

CONFIG = Path(__file__).parents[1] / "configs" / "semantickitti_minkunet_retro.py"

if __name__ == "__main__":
    # A later --config replaces this one.
    main(["prepare", "--dataset", "semantickitti", "--config", str(CONFIG), *sys.argv[1:]])
