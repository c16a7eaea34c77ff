"""Losses that are written for float32, as users' are, are checked in float64 all the same."""

import doctest

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pb_jax
from pb_jax import ops
from pb_jax.training.targets import make_targets

pytestmark = pytest.mark.usefixtures("quick_compile")

BATCH = np.random.default_rng(0).random((20, 3), np.float32)
WEIGHTS = np.random.default_rng(1).standard_normal((3, 3), np.float32)


@jax.custom_jvp
def sine_on_host(x):
    return jax.pure_callback(np.sin, x, x)


sine_on_host.defjvps(lambda tangent, _, x: tangent * jax.pure_callback(np.cos, x, x))


def with_targets(x):
    jax.debug.callback(lambda _: None, x)
    return x * make_targets(BATCH, (BATCH[:, 0] > 0.5).astype(int)).direction


LAYERS = {
    "casts": lambda x: jnp.sin(x.astype(jnp.bfloat16)).astype(BATCH.dtype),
    "jit and remat": jax.jit(jax.checkpoint(lambda x: jnp.sin(x * BATCH))),
    "scan": lambda x: jax.lax.scan(lambda total, row: (jnp.sin(total + row), None), BATCH[0], x)[0],
    "cond": lambda x: jax.lax.cond(x.sum() > -100, jnp.sin, lambda _: BATCH, x),
    "solve": lambda x: jnp.linalg.solve(x[:3] + 9 * np.eye(3, dtype=np.float32), BATCH[0]),
    "custom rules": lambda x: ops.max_pool(jax.nn.relu(x), np.arange(20).reshape(5, 4)),
    "dropout": lambda x: x * jax.random.bernoulli(jax.random.key(0), 0.5, x.shape),
    "targets from the host": jax.jit(with_targets),
    "values from the host": sine_on_host,
}


@pytest.mark.parametrize("layer", LAYERS)
def test_the_error_is_far_below_what_float32_can_resolve(layer):
    (check,) = pb_jax.check_gradients(lambda weights: LAYERS[layer](BATCH @ weights).sum(), WEIGHTS)
    assert check.passed and check.error < 1e-8 and check.norm > 0
    assert not jax.config.jax_enable_x64


def test_a_callback_gets_float64_in_a_program_that_is_large_enough_to_run_on_other_threads():
    rng = np.random.default_rng(0)
    batch, weights = rng.random((2000, 100), np.float32), rng.standard_normal((100, 100), np.float32) / 10
    (check,) = pb_jax.check_gradients(lambda w: (sine_on_host(batch @ w) + sine_on_host(2 * batch @ w)).sum(), weights)
    assert check.passed and check.error < 1e-7


def test_a_slope_that_is_slightly_wrong_fails():
    planted = jax.custom_vjp(jnp.sin)
    planted.defvjp(lambda x: (jnp.sin(x), x), lambda x, grad: (1.0001 * grad * jnp.cos(x),))
    (check,) = pb_jax.check_gradients(jax.jit(lambda weights: planted(BATCH @ weights).sum()), WEIGHTS)
    assert not check.passed and check.error == pytest.approx(1e-4, rel=0.01)


def test_the_example_runs():
    names = {"np": np, "jnp": jnp, "pb_jax": pb_jax}
    example = doctest.DocTestParser().get_doctest(pb_jax.check_gradients.__doc__, names, "check_gradients", None, 0)
    assert doctest.DocTestRunner().run(example) == (0, 3)
