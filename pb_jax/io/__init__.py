"""Point cloud files to and from `PointCloud`, in chunks."""

from pb_jax.io.atomic import atomic_path, write_json
from pb_jax.io.checks import checked
from pb_jax.io.cloud import COLOUR, LABEL, PointCloud, Source
from pb_jax.io.finding import find_clouds
from pb_jax.io.options import DEFAULT_OPTIONS, ReadOptions
from pb_jax.io.reading import array_source, file_source, read_cloud
from pb_jax.io.writing import check_writable, labelled_name, write_cloud, write_labelled

__all__ = [
    "COLOUR",
    "DEFAULT_OPTIONS",
    "LABEL",
    "PointCloud",
    "ReadOptions",
    "Source",
    "array_source",
    "atomic_path",
    "check_writable",
    "checked",
    "file_source",
    "find_clouds",
    "labelled_name",
    "read_cloud",
    "write_cloud",
    "write_json",
    "write_labelled",
]
