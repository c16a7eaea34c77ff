"""Which points keep their class code when a cloud is labelled, and the way from a scene back to all the points."""

import re
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from pb_jax.airborne.codes import has_las_codes, has_other_class, takes_part, without_noise
from pb_jax.config import Settings
from pb_jax.config.classes import ClassTable, count_codes
from pb_jax.errors import InputError
from pb_jax.io import LABEL, PointCloud, Source
from pb_jax.system.resources import cache_dir
from pb_jax.system.status import say
from pb_jax.system.wording import listed

KeepCodes = str | int | Iterable[int | str] | None  # as "9,64-70", [9, 17], range(64, 71) or "none"
Fields = dict[str, np.ndarray]

_MEMORY_BYTES = 160 << 20  # of notes, at 10 bytes a point; more go to a scratch file
# `skipped` counts the earlier points that take no part. Most notes are all zeros, and a chunk of such is not written.
_POINT = np.dtype([("skipped", "i4"), ("code", "i4"), ("kept", "?"), ("left_out", "?")])


@dataclass(frozen=True)
class KeepRule:
    """The codes that points keep. Withheld points, and noise that is no class, keep theirs under any rule."""

    ranges: tuple[tuple[int, int], ...] = ()  # the first and last code of each
    other_classes: bool = False  # also those LAS codes that are in none of the model's classes
    noise: bool = True  # with `predict.asprs`, also flagged noise, although the model has a class for it

    @classmethod
    def parse(cls, codes: KeepCodes, *, replacing: bool = True) -> "KeepRule":
        """Return the rule for the codes and ranges given.

        When `replacing` the class field, other classes would be lost, so they are kept too unless "none" is given.
        """
        parts = codes if isinstance(codes, Iterable) and not isinstance(codes, str) else [codes]
        text = "" if codes is None else ",".join(map(str, parts))
        words, ranges = set(filter(None, map(str.strip, text.lower().split(",")))), set()
        for word in words - {"none"}:
            match = re.fullmatch(r"(-?\d{1,9})(?:\.0)?(?:\s*-\s*(\d{1,9}))?", word)
            if not match or int(match[1]) > int(match[2] or match[1]):
                raise InputError(f"--keep-codes takes whole numbers and ranges, as in 9,64-70, or none; not {word!r}")
            ranges.add((int(match[1]), int(match[2] or match[1])))
        return cls(tuple(sorted(ranges)), replacing and "none" not in words, "none" not in words)

    def judged(self, settings: Settings) -> ClassTable | None:
        """Return the classes whose flagged noise a model labels anew, for `takes_part`; `None` if it leaves all."""
        return None if self.noise and settings.predict.asprs else settings.data.classes


class KeptCodes:
    """Notes, while a cloud is read, which of its points take part and which keep their code."""

    def __init__(self, source: Source, settings: Settings, rule: KeepRule) -> None:
        self._whole, self._classes, self._judged, self._rule = (
            source,
            settings.data.classes,
            rule.judged(settings),
            rule,
        )
        self.source = without_noise(replace(source, chunks=self._chunks), self._judged)  # to be read to its end first
        self.points = 0  # of the whole cloud
        self._kept, self._left_out, self._replaced = Counter[int](), Counter[int](), Counter[int]()
        cache_dir().mkdir(parents=True, exist_ok=True)
        self._notes = tempfile.SpooledTemporaryFile(_MEMORY_BYTES, dir=str(cache_dir()))  # noqa: SIM115 - `close` does it

    def close(self) -> None:
        """Free the notes."""
        self._notes.close()

    @property
    def codes(self) -> list[int]:
        """The codes that some point keeps."""
        return sorted(self._kept + self._left_out)

    def expand(self, predict: Callable[[slice], Fields], rows: slice) -> Fields:
        """Return the fields of the whole cloud's `rows`, given those that `predict` has for the rows of `source`.

        Integer fields hold class codes, and get the kept ones. Other fields are zero for a point that took no part.
        """
        self._notes.seek(rows.start * _POINT.itemsize)
        size = (rows.stop - rows.start) * _POINT.itemsize
        if not (notes := self._notes.read(size)):
            return predict(rows)
        points = np.frombuffer(notes.ljust(size, b"\0"), _POINT)
        used, first = ~points["left_out"], rows.start - int(points["skipped"][0])
        fields = {}
        for name, values in predict(slice(first, first + int(used.sum()))).items():
            fields[name] = np.zeros(len(points), values.dtype)
            fields[name][used] = values
            if values.dtype.kind == "i":
                np.copyto(fields[name], points["code"], where=points["kept"])
        return fields

    def report_kept(self) -> None:
        """Say how many points keep their code, and why."""
        self._report(self._left_out, "are withheld or noise, so they take no part and keep their codes")
        self._report(self._kept, "keep their codes (see --keep-codes)")

    def report_replaced(self) -> None:
        """Say how many points lose a code that is in none of the model's classes."""
        self._report(self._replaced, "lose codes that the model has no class for (see --keep-codes)")

    def _report(self, counts: Counter[int], what: str) -> None:
        if counts:
            each = listed([f"code {code} ({count:,})" for code, count in sorted(counts.items())], 10)
            say(f"{self._whole.name}: {counts.total():,} points {what}: {each}")

    def _chunks(self) -> Iterator[PointCloud]:
        total = skipped = 0
        kept, left_out, replaced = Counter[int](), Counter[int](), Counter[int]()
        for chunk in self._whole.chunks():
            unused = ~takes_part(self._whole, chunk, self._judged)
            codes = keeps = np.zeros(len(chunk), bool)
            if LABEL in chunk.fields:
                codes, other = chunk.fields[LABEL], has_other_class(self._whole, chunk, self._classes)
                keeps = other & (self._rule.other_classes and has_las_codes(self._whole, chunk))
                for first, last in self._rule.ranges:
                    keeps |= (codes >= first) & (codes <= last)
                kept += count_codes(codes[keeps & ~unused])
                left_out += count_codes(codes[unused])
                replaced += count_codes(codes[other & ~keeps & ~unused])
            if skipped or (keeps | unused).any():
                notes = np.rec.fromarrays([skipped + np.cumsum(unused) - unused, codes, keeps | unused, unused], _POINT)
                self._notes.seek(total * _POINT.itemsize)
                self._notes.write(notes.data)
            total, skipped = total + len(chunk), skipped + int(unused.sum())
            yield chunk
        self.points, self._kept, self._left_out, self._replaced = total, kept, left_out, replaced
