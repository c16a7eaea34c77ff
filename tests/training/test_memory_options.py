"""Accumulation, rematerialisation and bfloat16 against the plain step."""

import jax
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

from pb_jax.errors import InputError
from pb_jax.gradcheck.suite import small_batch
from pb_jax.system.devices import memory_advice
from pb_jax.training.step import accumulated
from tests.helpers import MODELS, error, village_experiment

pytestmark = pytest.mark.usefixtures("quick_compile")

step = jax.jit(accumulated, static_argnames="experiment")


@pytest.fixture(scope="module", params=["raw", "kpconv", "pointnet2"])
def model(request):
    experiment = village_experiment(**MODELS[request.param], model__width=16)
    variables = experiment.initial_variables()

    def arguments(batch=None, **changes):
        changed = experiment.updated({name.replace("__", "."): value for name, value in changes.items()})
        return variables, batch or small_batch(experiment), jax.random.key(0), changed

    return arguments


def flat(tree):
    return np.asarray(ravel_pytree(tree)[0])


def test_rematerialisation_recomputes_and_changes_nothing(model):
    assert error(flat(step(*model(model__remat=True))), flat(step(*model()))) < 1e-5
    products = [step.lower(*model(model__remat=on)).as_text().count("optimization_barrier") for on in (False, True)]
    assert products[0] < products[1]  # dense layers have some barriers of their own


def test_bfloat16_stays_close_and_keeps_float32_results(model):
    (losses, gradients, statistics), exact = step(*model(model__precision="bfloat16")), step(*model())
    assert {leaf.dtype.name for leaf in jax.tree.leaves((losses, gradients, statistics))} == {"float32"}
    assert 0 < error(flat(losses), flat(exact[0])) < 0.01
    assert np.corrcoef(flat(gradients), flat(exact[1]))[0, 1] > 0.98


@pytest.mark.parametrize("model", ["kpconv"], indirect=True)  # no dropout, whose keys differ by part
def test_accumulation_weights_parts_by_their_real_points(model):
    full = model()[1]
    half = full._replace(levels=tuple(level._replace(mask=level.mask & (level.crop == 0)) for level in full.levels))
    both = jax.tree.map(lambda *parts: np.concatenate(parts), full, half)
    expected = (2 * flat(step(*model(full))) + flat(step(*model(half)))) / 3
    assert error(flat(step(*model(both, batch__accumulate=2))), expected) < 1e-5


def test_running_out_of_memory_names_the_setting():
    with pytest.raises(InputError, match=r"out of memory; lower batch\.crops"), memory_advice("lower batch.crops"):
        jax.numpy.zeros(2**50, np.uint8).block_until_ready()
