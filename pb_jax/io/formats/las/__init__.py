"""LAS and LAZ files. `points` reads them, `copying` labels them, and `writing` makes new ones."""

from pb_jax.io.formats.las.copying import check_copy, copy, replaceable_fields
from pb_jax.io.formats.las.points import count_points, read, stated_crs
from pb_jax.io.formats.las.writing import check_codes, write

__all__ = ["check_codes", "check_copy", "copy", "count_points", "read", "replaceable_fields", "stated_crs", "write"]
