"""Points per second for normals, boundary flags and directions on every raw point, without subsampling.

python benchmarks/targets.py [CLOUD ...]
"""

import sys
import time
from pathlib import Path

import numpy as np
from workloads import REAL_TILES

from pb_jax.config.settings import DataSettings
from pb_jax.geometry.boundaries import boundary_targets
from pb_jax.geometry.knn import KDTree
from pb_jax.geometry.normals import fit_planes
from pb_jax.io import LABEL, PointCloud, find_clouds, read_cloud
from pb_jax.system.allocator import keep_freed_memory
from pb_jax.system.parallel import ordered_map
from pb_jax.system.resources import cores


def compute(cloud: PointCloud) -> None:
    settings, tree = DataSettings(), KDTree(cloud.xyz)
    table = np.empty((len(cloud), settings.normal_neighbors), np.int32)
    table[tree.order] = tree.query(tree.points, settings.normal_neighbors, workers=cores())
    fit_planes(cloud.xyz, table, cores())
    labels = cloud.fields[LABEL].astype(np.int16)
    boundary_targets(cloud.xyz, labels, table[:, : settings.boundary_neighbors], workers=cores())


def main(paths: list[Path]) -> None:
    keep_freed_memory()
    clouds, times = [read_cloud(path) for path in find_clouds(paths)], []
    for _ in range(4):
        start = time.perf_counter()
        list(ordered_map(compute, clouds))
        times.append(time.perf_counter() - start)
    points = sum(map(len, clouds))
    print(f"{points:,} points on {cores()} cores: {points / min(times):,.0f} a second")


if __name__ == "__main__":
    main([Path(name) for name in sys.argv[1:]] or [REAL_TILES])
