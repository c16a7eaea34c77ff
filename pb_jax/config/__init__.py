"""The settings of a run: their types, their defaults, and how they are stated, derived and stored."""

from pb_jax.config.classes import ClassTable
from pb_jax.config.draft import Draft
from pb_jax.config.settings import Settings, per_level

__all__ = ["ClassTable", "Draft", "Settings", "per_level"]
