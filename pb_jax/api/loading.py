"""`load`: a trained model from its folder."""

import os

from pb_jax.api.inputs import PathLike
from pb_jax.runs import Run, RunFolder
from pb_jax.system.jax_setup import setup_jax


def load(run: Run | PathLike) -> Run:
    """The newest checkpoint of a run folder."""
    setup_jax()
    return run if isinstance(run, Run) else RunFolder(os.fspath(run)).load()
