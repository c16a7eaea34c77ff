import typing

import pytest
from jaxtyping import jaxtyped

from pb_jax.gradcheck.suite import small_batch
from tests.helpers import MODELS, village_experiment


def wrong_fields(*records):
    """The fields whose arrays break their annotations, when all the records share their axes."""
    with jaxtyped("context"):
        return [
            name
            for record in records
            for name, kind in typing.get_type_hints(type(record)).items()
            if hasattr(value := getattr(record, name), "shape") and not isinstance(value, kind)
        ]


@pytest.mark.parametrize("model", MODELS)
def test_a_batch_has_the_shapes_that_its_types_state(model):
    batch = small_batch(village_experiment(**MODELS[model], model__retro=True, retro__rates=(1, 2)))
    assert wrong_fields(batch, batch.levels[0], batch.targets) == wrong_fields(batch.levels[1]) == []
    assert model != "raw" or wrong_fields(batch.raw, batch.targets) == []
    assert wrong_fields(batch, batch.levels[0]._replace(mask=batch.levels[0].mask[:, 1:])) == ["mask"]
