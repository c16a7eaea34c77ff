"""The results of runs, and their means over the runs that differ only in their seed."""

import os
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pb_jax.config.classes import ClassTable
from pb_jax.evaluation.titles import BOUNDARY_TITLES

OVERALL, CLASSES, BOUNDARIES, ANGLES = "Overall, %", "IoU of each class, %", "Boundaries, %", "Direction error, degrees"
_OVERALL_TITLES = {"oa": "OA", "miou": "mIoU", "macc": "mAcc"}
_ANGLE_TITLES = {"direction_error": "all points", "direction_error_boundary": "boundary points"}


@dataclass(frozen=True)
class RunResult:
    """What a report shows of one run."""

    name: str
    seed: int
    experiment: Mapping[str, Any]  # all that decides the result, but for the seed
    classes: ClassTable
    log: Sequence[Mapping[str, Any]]  # the records of metrics.jsonl
    scores: Mapping[str, Any]  # as `evaluate` gives them, or the part that validation logs; may be empty
    step: int | None  # at which the scores were taken
    basis: str  # where the scores come from, in words

    def curve(self, key: str) -> np.ndarray:
        """Return the steps at which `key` was logged and its values, as [2, records]."""
        pairs = [(record["step"], record[key]) for record in self.log if record.get(key) is not None]
        return np.reshape(pairs, (-1, 2)).T


class Score(NamedTuple):
    """The mean of one score over runs, and its sample standard deviation if there are several."""

    mean: float | None
    deviation: float | None

    def __str__(self) -> str:
        return " ± ".join(f"{value:.1f}" for value in self if value is not None) or "–"


Rows = dict[str, list[Score]]  # a score's title, and its value for each group


@dataclass(frozen=True)
class Group:
    """One run, or several that differ only in their seed."""

    name: str
    runs: Sequence[RunResult]

    @property
    def classes(self) -> ClassTable:
        """The classes, which all runs of a group share."""
        return self.runs[0].classes

    def scores(self, part: str | None) -> list[Mapping[str, Any]]:
        """Return each run's scores, or their `part`, such as "iou"."""
        return [run.scores.get(part, {}) if part else run.scores for run in self.runs]

    def score(self, part: str | None, key: str) -> Score:
        """Return the mean and deviation of the score `key`, over the runs that have it."""
        values = [scores[key] for scores in self.scores(part) if scores.get(key) is not None]
        return Score(statistics.fmean(values) if values else None, statistics.stdev(values) if values[1:] else None)

    def curves(self, key: str) -> list[np.ndarray]:
        """Return the curve [2, records] of each run that logged `key`."""
        return [curve for run in self.runs if (curve := run.curve(key)).size]

    def confusion(self) -> np.ndarray:
        """Return the counts [true class, predicted class] summed over the runs, or zeros if none has any."""
        empty = np.zeros((len(self.classes),) * 2, np.int64)
        return np.sum([run.scores.get("confusion", empty) for run in self.runs], axis=0)


def group_by_seed(runs: Sequence[RunResult]) -> list[Group]:
    """Group the runs of one experiment. A seed counts once in a group, since a copy would shrink the deviation."""
    groups: list[list[RunResult]] = []
    for run in runs:
        for group in groups:
            if group[0].experiment == run.experiment and all(run.seed != other.seed for other in group):
                group.append(run)
                break
        else:
            groups.append([run])
    return [Group(_group_name(group, runs), group) for group in groups]


def _group_name(group: Sequence[RunResult], runs: Sequence[RunResult]) -> str:
    """Return a name such as "guided-* (3 seeds)", or list the runs if such a pattern would match others too."""
    names = [run.name for run in group]
    if len(names) == 1:
        return names[0]
    prefix = os.path.commonprefix(names)  # noqa: RUF071 - of letters, not of folders
    is_own = prefix and sum(run.name.startswith(prefix) for run in runs) == len(names)
    return f"{prefix + '*' if is_own else ', '.join(names)} ({len(names)} seeds)"


def each_alone(groups: Sequence[Group]) -> list[Group]:
    """Return a group of one for each run, which gives the run's own figures."""
    return [Group(run.name, [run]) for group in groups for run in group.runs]


def mean_curve(curves: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return steps, mean and deviation [S] of two or more curves [2, records], over the steps that all of them span.

    Runs log at different steps, so each curve is interpolated to the steps of the others.
    """
    steps = np.unique(np.concatenate([own for own, _ in curves]))
    steps = steps[(steps >= max(own[0] for own, _ in curves)) & (steps <= min(own[-1] for own, _ in curves))]
    values = np.array([np.interp(steps, *curve) for curve in curves])
    return steps, values.mean(axis=0), values.std(axis=0, ddof=1)


def class_names(groups: Sequence[Group]) -> list[str]:
    """Return the classes of all groups, matched by name, in the one order that every chart and table uses."""
    return list(dict.fromkeys(name for group in groups for name in group.classes.names))


def score_tables(groups: Sequence[Group]) -> dict[str, Rows]:
    """Return each kind of score by its title, without the scores that no run has."""

    def rows(part: str | None, titles: Mapping[str, str]) -> Rows:
        known = {key for group in groups for scores in group.scores(part) for key in scores}
        return {title: [group.score(part, key) for group in groups] for key, title in titles.items() if key in known}

    tables = {
        OVERALL: rows(None, _OVERALL_TITLES),
        CLASSES: rows("iou", {name: name for name in class_names(groups)}),
        BOUNDARIES: rows("boundary", BOUNDARY_TITLES),
        ANGLES: rows("boundary", _ANGLE_TITLES),
    }
    return {title: table for title, table in tables.items() if table}
