import jax
import numpy as np
import optax
import pytest

from pb_jax.config.settings import OptimizerSettings
from pb_jax.training.optimizer import build_optimizer

pytestmark = pytest.mark.usefixtures("quick_compile")

SHAPES = {"one": (16, 24), "bias": (24,), "two": (16, 24), "narrow": (16, 3), "gain": (24,), "kernel": (2, 16, 16)}


def test_stacked_muon_is_muon_on_each_matrix_and_lowers_a_loss():
    rng, settings = np.random.default_rng(0), OptimizerSettings(name="muon", weight_decay=0.03)
    params = {name: rng.standard_normal(shape, np.float32) for name, shape in SHAPES.items()}
    matrices = {name: optax.contrib.MuonDimensionNumbers() if name in ("one", "two") else None for name in SHAPES}
    options = {"weight_decay": 0.03, "adam_b2": settings.beta2, "consistent_rms": 0.2}
    plain = optax.contrib.muon(1.0, muon_weight_dimension_numbers=matrices, **options)
    optimizers = build_optimizer(settings), optax.chain(optax.clip_by_global_norm(1.0), plain)
    states, updates = [one.init(params) for one in optimizers], [jax.jit(one.update) for one in optimizers]
    start = params
    for _ in range(20):  # the loss is half the sum of squares, so the parameters are their own gradient
        (descent, states[0]), (expected, states[1]) = (
            jax.device_get(update(params, state, params)) for update, state in zip(updates, states, strict=True)
        )
        jax.tree.map(lambda ours, theirs: np.testing.assert_allclose(ours, -theirs, atol=1e-5), descent, expected)
        params = jax.tree.map(lambda own, down: own - 0.1 * down, params, descent)
    assert all(np.square(params[name]).sum() < 0.6 * np.square(start[name]).sum() for name in SHAPES)
