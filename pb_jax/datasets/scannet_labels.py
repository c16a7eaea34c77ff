"""The NYU40 id of each vertex of a ScanNet scan, from either of the two forms that the download offers."""

import csv
import functools
import json
import logging
from pathlib import Path

import numpy as np

from pb_jax.datasets.folders import read_text
from pb_jax.errors import InputError
from pb_jax.io import LABEL, read_cloud

log = logging.getLogger(__name__)

_UNANNOTATED = 0


class LabelMap:
    """The table from the annotators' own words to NYU40 ids. It is read when a scan first needs it."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @functools.cached_property
    def ids(self) -> dict[str, int]:
        rows = csv.DictReader(read_text(self.path).splitlines(), delimiter="\t", quoting=csv.QUOTE_NONE)
        try:
            return {row["raw_category"]: int(row["nyu40id"] or _UNANNOTATED) for row in rows}
        except (KeyError, ValueError, csv.Error) as error:
            raise InputError(f"{self.path}: expected tab-separated raw_category and nyu40id ({error!r})") from error


def labels_from_mesh(path: Path) -> np.ndarray:
    """[N]"""
    fields = read_cloud(path).fields
    if LABEL not in fields:
        raise InputError(f"{path}: its vertices have no label")
    return fields[LABEL]


def labels_from_segments(segments: Path, objects: Path, label_map: LabelMap) -> np.ndarray:
    """[N]: a vertex lies in one segment, and takes the class of the last object that lists this segment."""
    text = read_text(segments)
    try:
        ids, segment_of_vertex = np.unique(np.fromiter(json.loads(text)["segIndices"], np.int64), return_inverse=True)
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{segments}: expected JSON with a list of numbers, segIndices ({error!r})") from error
    words = _words_by_segment(objects)
    if unknown := sorted(set(words.values()) - set(label_map.ids)):
        log.warning("%s: ignored the objects called %s, which %s lacks", objects, unknown, label_map.path.name)
    codes = {segment: label_map.ids.get(word, _UNANNOTATED) for segment, word in words.items()}
    return np.array([codes.get(segment, _UNANNOTATED) for segment in ids.tolist()], np.int64)[segment_of_vertex]


def _words_by_segment(path: Path) -> dict[int, str]:
    text = read_text(path)
    try:
        return {int(part): str(one["label"]) for one in json.loads(text)["segGroups"] for part in one["segments"]}
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{path}: expected JSON with segGroups of label and segments ({error!r})") from error
