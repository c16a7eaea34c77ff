"""Guided propagation with the true boundaries and directions: the most that guidance could give."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import numpy as np

from pb_jax.data.augment import map_directions
from pb_jax.data.batch import Batch
from pb_jax.data.features import CropView, Feature
from pb_jax.models import PushTheBoundary, experiment


def _truth(view: CropView) -> np.ndarray:
    return np.column_stack([view.cells["boundary"], map_directions(view.cells["direction"], view.matrix)])


TRUTH = Feature(4, _truth)  # it rides behind the other features, and only guidance sees it


class TrulyGuided(PushTheBoundary):
    def __call__(self, batch: Batch, train: bool = False, guides: Any = None) -> Any:
        features, truth = batch.features[..., : -TRUTH.width], batch.features[..., -TRUTH.width :]
        return super().__call__(batch._replace(features=features), train, (truth[..., 0], truth[..., 1:]))


@contextmanager
def true_guides() -> Iterator[dict[str, Any]]:
    """Yields the further arguments of `train`."""
    with mock.patch.object(experiment, "PushTheBoundary", TrulyGuided):
        yield {"features": {"truth": TRUTH}}
