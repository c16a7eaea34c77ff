"""The table and the map of all the files that were labelled into one folder.

Each file's part is stored in the hidden folder before the file appears, so a job that is resumed, or shared by
several processes or calls, has them all.
"""

import hashlib
import itertools
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np
from filelock import FileLock

from pb_jax.io import atomic_path
from pb_jax.io.finding import SUMMARY_COLUMNS
from pb_jax.surveys.file_tally import FileSummary
from pb_jax.surveys.outputs import RECORDS, Record, is_protected, record_of, recorded
from pb_jax.system.status import say
from pb_jax.viz.spreadsheet import csv_bytes
from pb_jax.viz.survey_map import Patch, survey_png

_RECORD = Record("summary")


class SurveySummary:
    """The summary of the output folder `out`."""

    def __init__(self, out: Path) -> None:
        self._out, self._parts = out, out / RECORDS / "summary"

    def has(self, target: Path, key: str) -> bool:
        """Return whether it holds the part of `target`, as it is made under `key`."""
        return _read(self._path(target)).get("key") == key

    def add(self, target: Path, key: str, part: FileSummary) -> None:
        """Store the `part` of `target`."""
        with atomic_path(self._path(target)) as partial:
            partial.write_text(json.dumps({"file": self._name(target), "key": key, "part": vars(part)}), "ascii")

    def write(self, failures: Mapping[Path, str]) -> None:
        """Write the table and the map. `failures` has each target of this call, with its error or else ""."""
        if not self._parts.is_dir():
            return  # nothing has been labelled
        with FileLock(self._parts / ".lock"):  # whoever writes last has seen all parts
            rows, patches, columns = dict[str, dict](), [], dict[str, int]()
            for name, part in self._stored():
                counts = {f"{own} ({code})" if own else f"code {code}": (code, n) for code, own, n in part.classes}
                columns |= {column: code for column, (code, _) in counts.items()}
                rows[name] = _row(part) | {column: count for column, (_, count) in counts.items()}
                if part.pixels:
                    patches.append(_patch(name, part))
            rows = {name: dict.fromkeys(columns, 0) | row for name, row in rows.items()}
            for target, error in failures.items():
                row = rows.setdefault(self._name(target), {"warnings": [] if error else ["not labelled"]})
                row["warnings"] += [error] * bool(error)
            table = (
                row | {"file": name, "warnings": " | ".join(row["warnings"])} for name, row in sorted(rows.items())
            )
            header = [*SUMMARY_COLUMNS, *sorted(columns, key=lambda column: (columns[column], column)), "warnings"]
            contents = {".csv": csv_bytes(header, table), ".png": survey_png(sorted(patches, key=lambda one: one.name))}
            paths = [self._save(suffix, content, failures) for suffix, content in contents.items()]
        say(f"Summary: {paths[0]}, and {paths[1]} shows where to look")

    def _stored(self) -> Iterator[tuple[str, FileSummary]]:
        for stored in map(_read, self._parts.glob("*.json")):
            if stored and (self._out / stored["file"]).is_file():
                yield stored["file"], stored["part"]

    def _save(self, suffix: str, content: bytes, targets: Mapping[Path, str]) -> Path:
        """Write under the first name that is free, or holds an unchanged earlier summary."""
        for number in itertools.count(1):
            path = self._out / f"summary{f'-{number}' * (number > 1)}{suffix}"
            ours = record_of(path) == _RECORD and not path.is_symlink()
            if ours and path.read_bytes() == content:
                break
            if path not in targets and (not os.path.lexists(path) or (ours and not is_protected(path))):
                with recorded(path, _RECORD, overwrite=False) as draft:
                    draft.write_bytes(content)
                break
        return path

    def _name(self, target: Path) -> str:
        return target.relative_to(self._out).as_posix()

    def _path(self, target: Path) -> Path:
        return self._parts / f"{hashlib.sha256(os.fsencode(self._name(target))).hexdigest()[:24]}.json"


def _read(path: Path) -> dict:
    """Return a stored part, or nothing if it is missing or damaged."""
    with suppress(OSError, ValueError, TypeError, KeyError):
        stored = json.loads(path.read_bytes())
        return {"file": stored["file"], "key": stored["key"], "part": FileSummary(**stored["part"])}
    return {}


def _row(part: FileSummary) -> dict:
    density = part.density and float(f"{part.density:.3g}")
    figures = part.points, density, part.expected_errors and round(part.expected_errors, 4)
    return dict(zip(SUMMARY_COLUMNS[1:], figures, strict=True)) | {"warnings": part.warnings}


def _patch(name: str, part: FileSummary) -> Patch:
    pixels, pixel = np.array(part.pixels), np.array(part.pixel)
    corners = np.array([part.corner]) + pixels[:, :2] * pixel[None]
    return Patch(name, part.expected_errors or 0.0, corners, pixel, pixels[:, 2] / 1000)
