"""What counts as data."""

import numpy as np
import pytest

from pb_jax import InputError
from pb_jax.api.inputs import Inputs
from tests.helpers import village

CLOUD = village(0, 50)
PAIR = CLOUD.xyz, CLOUD.fields["label"]


@pytest.mark.parametrize(("data", "clouds"), [(PAIR, 1), ([CLOUD, PAIR], 2), ((CLOUD.xyz, CLOUD.xyz, list(PAIR)), 3)])
def test_a_pair_is_a_labelled_cloud(data, clouds):
    sources = Inputs.of(data).sources
    assert len(sources) == clouds
    np.testing.assert_array_equal(next(sources[-1].chunks()).fields["label"], PAIR[1])


@pytest.mark.parametrize("item", [None, 3, {"xyz": CLOUD.xyz}, [CLOUD], (*PAIR, PAIR[1]), b"tile.laz"])
def test_anything_else_is_refused(item):
    with pytest.raises(InputError, match="item 1 of the data is a"):
        Inputs.of([CLOUD, item])
