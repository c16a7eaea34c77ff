"""Reads the files of one ScanNet scan: its mesh, and its labels in either of the two forms of the download."""

import csv
import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from pb_jax.datasets.folders import file_errors
from pb_jax.errors import InputError
from pb_jax.io import COLOUR, LABEL, PointCloud, read_cloud
from pb_jax.io.encoding import decode
from pb_jax.io.fields import NORMAL
from pb_jax.io.formats.ply_body import vertex_bytes
from pb_jax.io.formats.ply_header import read_header
from pb_jax.io.streams import open_input, read_at

log = logging.getLogger(__name__)

_UNANNOTATED = 0


def read_mesh(path: Path) -> PointCloud:
    """Return the vertices of a mesh, with their colours and normals."""
    cloud = read_cloud(path)
    if missing := [name for name in COLOUR if name not in cloud.fields]:
        raise InputError(f"{path}: its vertices have no {missing[0]}")
    normals = vertex_normals(cloud.xyz, _triangles(path)).astype(np.float32)
    fields = {name: cloud.fields[name] for name in COLOUR} | dict(zip(NORMAL, normals.T, strict=True))
    return PointCloud(cloud.xyz, fields)


def vertex_normals(xyz: np.ndarray, triangles: np.ndarray) -> np.ndarray:
    """Return unit vectors [N, 3], weighted by the area of the `triangles` [F, 3] at each vertex, or zero."""
    a, b, c = xyz[triangles.T]
    weighted = np.repeat(np.cross(b - a, c - a), 3, axis=0)  # [3 F, 3], as long as twice the triangle's area
    sums = np.column_stack([np.bincount(triangles.ravel(), along, len(xyz)) for along in weighted.T])
    length = np.linalg.norm(sums, axis=1, keepdims=True)
    return sums / np.where(length > 0, length, 1)


def _triangles(path: Path) -> np.ndarray:
    """Return the vertex numbers [F, 3] of the faces."""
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


def labels_from_mesh(path: Path) -> np.ndarray:
    """Return the NYU40 id of each vertex, [N], from a labelled mesh."""
    fields = read_cloud(path).fields
    if LABEL not in fields:
        raise InputError(f"{path}: its vertices have no label")
    return fields[LABEL]


def labels_from_segments(segments: Path, objects: Path, label_map: Path) -> np.ndarray:
    """Return the NYU40 id of each vertex, [N]: that of the last object that lists the vertex's segment."""
    with _parsing(segments, "JSON with a list of numbers, segIndices") as text:
        ids, segment_of_vertex = np.unique(np.fromiter(json.loads(text)["segIndices"], np.int64), return_inverse=True)
    with _parsing(objects, "JSON with segGroups of label and segments") as text:
        words = {int(part): str(one["label"]) for one in json.loads(text)["segGroups"] for part in one["segments"]}
    with _parsing(label_map, "tab-separated raw_category and nyu40id") as text:
        rows = csv.DictReader(text.splitlines(), delimiter="\t", quoting=csv.QUOTE_NONE)
        id_of_word = {row["raw_category"]: int(row["nyu40id"] or _UNANNOTATED) for row in rows}
    if unknown := sorted(set(words.values()) - set(id_of_word)):
        log.warning("%s: ignored the objects called %s, which %s lacks", objects, unknown, label_map.name)
    codes = {segment: id_of_word.get(word, _UNANNOTATED) for segment, word in words.items()}
    return np.array([codes.get(segment, _UNANNOTATED) for segment in ids.tolist()], np.int64)[segment_of_vertex]


@file_errors()
def read_text(path: Path) -> str:
    """Return the text of a file."""
    return decode(path.read_bytes())


@contextmanager
def _parsing(path: Path, expected: str) -> Iterator[str]:
    """Give the text of `path`, and turn a failure to parse it into an error that says what was `expected`."""
    text = read_text(path)
    try:
        yield text
    except (KeyError, TypeError, ValueError, OverflowError, csv.Error) as error:
        raise InputError(f"{path}: expected {expected} ({error!r})") from error
