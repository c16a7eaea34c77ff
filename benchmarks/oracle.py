"""Guided propagation with the true boundaries and directions: the most that guidance could give."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import numpy as np

from pb_jax.data import crops
from pb_jax.data.augment import map_directions
from pb_jax.data.batch import Batch
from pb_jax.data.features import CropView, compute_features, feature_count
from pb_jax.models import PushTheBoundary, build

_TRUTH = 4  # channels that ride behind the features, and that only guidance sees


def _with_truth(view: CropView) -> np.ndarray:
    directions = map_directions(view.cells["direction"], view.matrix)
    return np.column_stack([compute_features(view), view.cells["boundary"], directions]).astype(np.float32)


class TrulyGuided(PushTheBoundary):
    def __call__(self, batch: Batch, train: bool = False, guides: Any = None) -> Any:
        features, truth = batch.features[..., :-_TRUTH], batch.features[..., -_TRUTH:]
        return super().__call__(batch._replace(features=features), train, (truth[..., 0], truth[..., 1:]))


@contextmanager
def true_guides() -> Iterator[None]:
    import jax

    with (
        mock.patch.object(crops, "compute_features", _with_truth),
        mock.patch.object(build, "PushTheBoundary", TrulyGuided),
        mock.patch.object(build, "feature_count", lambda names: feature_count(names) + _TRUTH),
    ):
        yield
    jax.clear_caches()  # steps are cached by their settings, which do not show the patch
