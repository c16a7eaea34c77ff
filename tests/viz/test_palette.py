import numpy as np
import pytest
from scipy.spatial.distance import pdist

from pb_jax.viz.palette import IGNORED, appearance, class_colours, distinct_colours, run_colours


@pytest.mark.parametrize("count", [0, 1, 13, 256])
def test_any_count_gets_distinct_colours(count):
    colours = class_colours(range(-3, 7 * count - 3, 7))
    assert np.unique(colours, axis=0).shape == (count, 3)
    assert ((colours >= 0) & (colours <= 1)).all()


def test_twenty_classes_stay_apart_for_every_kind_of_vision():
    seen = appearance(np.vstack([distinct_colours(20), IGNORED]))
    assert min(pdist(lab).min() for lab in seen) > 10  # about 2 is just noticeable


def test_a_code_keeps_its_colour_whatever_the_order_and_the_other_codes():
    np.testing.assert_array_equal(class_colours([6, 2, 64])[::-1], class_colours([64, 1, 2, 5, 6])[::2])


def test_runs_stay_apart_for_every_kind_of_vision():
    assert min(pdist(lab).min() for lab in appearance(run_colours(5))) > 10
