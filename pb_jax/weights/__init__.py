"""The trained model that is installed with the package, and the name that stands for it."""

import os
from pathlib import Path

NAME = "airborne"
FILE = Path(__file__).with_name(f"{NAME}.pbjax")


def located(run: str | os.PathLike[str]) -> Path:
    """Return where a model lies: `airborne` is the installed one, unless a run or a file here has that name."""
    path = Path(run)
    return FILE if os.fspath(run) == NAME and not (path.is_file() or (path / "run.json").is_file()) else path
