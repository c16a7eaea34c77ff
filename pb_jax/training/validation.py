"""Scores during training, on a fixed set of crops whose cost does not grow with the number of clouds."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from pb_jax.evaluation import calibration
from pb_jax.evaluation.tally import class_report, raw_confusion
from pb_jax.inference.covering import Covering
from pb_jax.inference.network import predict_scene
from pb_jax.models.experiment import Experiment, Variables
from pb_jax.scenes.scene import Scene
from pb_jax.system import devices
from pb_jax.system.parallel import ProcessGroup
from pb_jax.system.status import say

# Each cloud costs a pass over its points, and a lone crop would always lie at its edge.
_CROPS_PER_SCENE = 8
_RAW_POINTS_PER_CELL = 4  # at least, on the derived grid


class _Stopped(Exception):
    pass


def _crops_over(scene: Scene, experiment: Experiment) -> int:
    """Return how many crops cover `scene`, or for a model of raw points about how many its tiles amount to."""
    if experiment.settings.model.raw_points:
        return -(-len(scene) // (_RAW_POINTS_PER_CELL * experiment.settings.crop.max_points))
    return len(Covering.plan(scene, experiment.pipeline).cores())


class Validation:
    """Scores the raw points under about `train.validation_crops` crops, or under all if there are no more."""

    def __init__(self, scenes: Sequence[Scene], experiment: Experiment) -> None:
        settings = experiment.settings
        self._experiment, self._classes = experiment, settings.data.classes
        labelled = [scene for scene in scenes if any(self._classes.split(scene.code_counts)[0].values())]
        budget, claimed, crops = settings.train.validation_crops, 0, 0
        self._scenes: list[Scene] = []
        for number in np.random.default_rng(0).permutation(len(labelled)):
            if claimed >= budget:
                break
            own = _crops_over(labelled[number], experiment)
            claimed, crops = claimed + min(own, _CROPS_PER_SCENE), crops + own
            self._scenes.append(labelled[number])
        self._share = min(budget / crops, 1.0)
        if self._share < 1 or len(self._scenes) < len(labelled):
            say(
                f"Validation scores about {budget:,} crops of {len(self._scenes):,} of the {len(scenes):,} cloud(s); "
                "pb-jax evaluate scores all points"
            )

    def __call__(self, variables: Variables, interrupted: Callable[[], bool]) -> dict[str, Any] | None:
        """Return the scores, or `None` if any process was `interrupted`. All processes call it together."""

        def watch(_: float) -> None:
            if interrupted():
                raise _Stopped

        names = self._classes.names
        confusion = np.zeros((len(names), len(names)), np.int64)
        outcomes = np.zeros((2, calibration.BINS), np.int64)
        variables = devices.replicate(variables, local=True)
        with suppress(_Stopped):
            for scene in ProcessGroup.share(self._scenes):
                cells = predict_scene(scene, variables, self._experiment, share=self._share, on_progress=watch)
                confusion += raw_confusion(scene, cells.labels, len(names))
                outcomes += calibration.outcomes(scene, cells.labels, cells.confidence, len(names))
        if devices.from_all(interrupted()).any():
            return None
        confusion = devices.from_all(confusion).sum(axis=0, dtype=np.int64)
        scores = class_report(confusion, names, self._experiment.settings.data.score_absent) | {
            "confusion": confusion.tolist(),
            "temperature": calibration.fitted_temperature(devices.from_all(outcomes).sum(axis=0, dtype=np.int64)),
        }
        return {f"val_{name}": value for name, value in scores.items()}
