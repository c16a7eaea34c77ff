"""What a report knows of one run, and the rows of numbers that it compares."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pb_jax.evaluation.titles import BOUNDARY_TITLES
from pb_jax.scenes.classes import ClassTable

Rows = dict[str, list[float | None]]  # a title, and its value for each run

_OVERALL = {"oa": "OA", "miou": "mIoU", "macc": "mAcc"}
_ANGLES = {"direction_error": "all points", "direction_error_boundary": "boundary points"}


@dataclass(frozen=True)
class Scorecard:
    name: str
    classes: ClassTable
    log: Sequence[Mapping[str, Any]]  # the records of metrics.jsonl
    scores: Mapping[str, Any]  # as `evaluate` gives them, or the part that validation logs; may be empty
    basis: str  # where the scores come from, in words

    def curve(self, key: str) -> tuple[list[int], list[float]]:
        """The steps at which `key` was logged, and its values."""
        records = [record for record in self.log if record.get(key) is not None]
        return [record["step"] for record in records], [record[key] for record in records]


def _rows(parts: Sequence[Mapping[str, Any]], titles: Mapping[str, str]) -> Rows:
    return {title: [part.get(key) for part in parts] for key, title in titles.items() if any(key in p for p in parts)}


def overall_rows(cards: Sequence[Scorecard]) -> Rows:
    return _rows([card.scores for card in cards], _OVERALL)


def class_rows(cards: Sequence[Scorecard]) -> Rows:
    """Classes are matched by name."""
    names = {name: name for card in cards for name in card.classes.names}
    return _rows([card.scores.get("iou", {}) for card in cards], names)


def boundary_rows(cards: Sequence[Scorecard]) -> Rows:
    return _rows([card.scores.get("boundary", {}) for card in cards], BOUNDARY_TITLES)


def angle_rows(cards: Sequence[Scorecard]) -> Rows:
    return _rows([card.scores.get("boundary", {}) for card in cards], _ANGLES)
