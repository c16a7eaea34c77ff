"""The run folder: settings, checkpoints and metrics."""

from pb_jax.runs.folder import Run as Run
from pb_jax.runs.folder import RunFolder as RunFolder
