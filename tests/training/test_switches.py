"""The boundary streams and Retro-FPN are independent switches on every backbone."""

import jax
import numpy as np
import pytest

from pb_jax.gradcheck.suite import small_batch
from pb_jax.training.step import Moment, initial_state, train_step
from tests.helpers import MODELS, village_experiment

pytestmark = pytest.mark.usefixtures("quick_compile")


@pytest.mark.slow
@pytest.mark.parametrize("retro", [False, True], ids=["", "retro"])
@pytest.mark.parametrize("streams", ["", "boundary,direction"], ids=["", "streams"])
@pytest.mark.parametrize("model", MODELS)
def test_the_loss_falls(model, streams, retro):
    experiment = village_experiment(
        **MODELS[model],
        model__direction_head="vector" if retro or model == "raw" else "linear",
        model__streams=streams,
        model__retro=retro,
        retro__k=4,
        optimizer__name="sgd",
        augment__drop="",
    )
    state, batch, history = initial_state(experiment), small_batch(experiment), []
    for number in range(6):
        state, losses = train_step(state, batch, Moment.at(experiment.settings, number, 0.1), experiment)
        history.append(losses)
    assert history[-1]["total"] < history[0]["total"]
    on = [bool(streams), bool(streams), retro, model == "kpconv_deform", model == "raw"]
    np.testing.assert_array_equal(
        [history[-1][name] > 0 for name in ("boundary", "direction", "coarse", "deformation", "cells")], on
    )


@pytest.mark.slow
def test_offsets_learn_at_a_tenth_of_the_rate():
    experiment = village_experiment(model__backbone="kpconv_deform", model__streams="", optimizer__weight_decay=0)
    before = initial_state(experiment)
    after, _ = train_step(
        initial_state(experiment), small_batch(experiment), Moment.at(experiment.settings, 0, 0.1), experiment
    )
    old, new = (state.variables["params"]["encoder"]["block1_0"]["conv"] for state in (before, after))
    moves = jax.tree.map(lambda a, b: float(np.abs(a - b).max()), old, new)  # Adam's first step is the rate itself
    assert [moves["kernel"], moves["deformation"]["kernel"]] == pytest.approx([0.01, 0.001], rel=1e-2)
