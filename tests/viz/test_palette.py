import numpy as np
import pytest
from scipy.spatial.distance import pdist

from pb_jax.viz.palette import IGNORED, appearance, class_colours


@pytest.mark.parametrize("count", [0, 1, 13, 256])
def test_any_count_gets_distinct_colours(count):
    colours = class_colours(count)
    assert np.unique(colours, axis=0).shape == (count, 3)
    assert ((colours >= 0) & (colours <= 1)).all()


def test_twenty_classes_stay_apart_for_every_kind_of_vision():
    seen = appearance(np.vstack([class_colours(20), IGNORED]))
    assert min(pdist(lab).min() for lab in seen) > 10  # about 2 is just noticeable
