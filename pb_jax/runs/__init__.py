"""Trained models, and the two ways to store one: a run folder, and an exported file."""

from pb_jax.runs.folder import RunFolder as RunFolder
from pb_jax.runs.run import Run as Run
