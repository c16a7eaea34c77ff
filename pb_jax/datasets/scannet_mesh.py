"""A ScanNet mesh as a cloud: its vertices, with their colours and normals."""

from pathlib import Path

import numpy as np

from pb_jax.errors import InputError
from pb_jax.io import COLOUR, PointCloud, read_cloud
from pb_jax.io.fields import NORMAL
from pb_jax.io.formats.ply_body import vertex_bytes
from pb_jax.io.formats.ply_header import read_header
from pb_jax.io.streams import open_input, read_at


def read_mesh(path: Path) -> PointCloud:
    cloud = read_cloud(path)
    if missing := [name for name in COLOUR if name not in cloud.fields]:
        raise InputError(f"{path}: its vertices have no {missing[0]}")
    normals = vertex_normals(cloud.xyz, _triangles(path)).astype(np.float32)
    fields = {name: cloud.fields[name] for name in COLOUR} | dict(zip(NORMAL, normals.T, strict=True))
    return PointCloud(cloud.xyz, fields)


def vertex_normals(xyz: np.ndarray, triangles: np.ndarray) -> np.ndarray:
    """Unit vectors [N, 3], weighted by the area of the `triangles` [F, 3] at each vertex; zero where none is."""
    a, b, c = xyz[triangles.T]
    weighted = np.repeat(np.cross(b - a, c - a), 3, axis=0)  # [3 F, 3], as long as twice the triangle's area
    sums = np.column_stack([np.bincount(triangles.ravel(), along, len(xyz)) for along in weighted.T])
    length = np.linalg.norm(sums, axis=1, keepdims=True)
    return sums / np.where(length > 0, length, 1)


def _triangles(path: Path) -> np.ndarray:
    """Vertex numbers [F, 3]."""
    refusal = InputError(f"{path}: expected a binary PLY mesh of vertices, then triangles, as ScanNet ships it")
    with open_input(path) as stream:
        header = read_header(stream)
        faces = header.elements[-1]
        if not header.order or header.elements != [header.vertex, faces] or len(faces.properties) != 1:
            raise refusal
        (corners,) = faces.properties
        if corners.counter is None or corners.dtype.kind == "f":
            raise refusal
        record = np.dtype([("count", corners.counter), ("corners", corners.dtype, (3,))])
        record = record.newbyteorder("<" if header.order == "<" else ">")
        _, start = vertex_bytes(stream, header)
        rows = np.frombuffer(read_at(stream, start, faces.count * record.itemsize, "faces"), record)
    if not len(rows) or (rows["count"] != 3).any():
        raise refusal
    triangles = rows["corners"].astype(np.int64)
    if not 0 <= triangles.min() <= triangles.max() < header.vertex.count:
        raise InputError(f"{path}: a face names a vertex beyond the {header.vertex.count:,} that the file has")
    return triangles
