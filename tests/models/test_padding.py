"""Padding changes nothing, and degenerate batches stay finite, for every backbone."""

import jax
import numpy as np
import pytest

from pb_jax.data.batch import Batch, Targets, pack
from pb_jax.data.pyramid import connected_levels, recipe_of
from pb_jax.gradcheck.suite import small_batch
from pb_jax.inference.voting import predict_step
from pb_jax.models.build import build_model, initial_variables
from pb_jax.training.step import loss_and_gradients
from tests.helpers import BACKBONES, QUICK_TO_COMPILE, village_settings

step = jax.jit(loss_and_gradients, static_argnames="settings", compiler_options=QUICK_TO_COMPILE)
forward = jax.jit(predict_step.__wrapped__, static_argnames=("model", "levels"), compiler_options=QUICK_TO_COMPILE)


@pytest.fixture(scope="module", params=BACKBONES)
def model(request):
    """With both switches on. Three levels, for guidance above level 0, on one backbone of each kind of pyramid."""
    levels = 3 if request.param in ("kpconv", "pointnet2") else 2
    settings = village_settings(
        model__backbone=request.param,
        model__levels=levels,
        batch__neighbors=(8,) * levels,
        model__guided_levels=tuple(range(levels - 1)),
        model__retro=True,
        retro__k=4,
        retro__rates=(1, 2, 1)[:levels],
    )
    variables = initial_variables(build_model(settings), settings)

    def run(batch):
        probabilities = forward(variables, batch, build_model(settings), levels=True)[0]
        return probabilities[:1200], *step(variables, batch, jax.random.key(0), settings)

    return settings, run


def with_garbage(batch):
    rng = np.random.default_rng(0)

    def spoil(array, mask):
        junk = (
            rng.integers(-5, 50, array.shape)
            if array.dtype.kind != "f"
            else rng.choice([np.nan, np.inf, 1e30], array.shape)
        )
        return np.where(mask.reshape(mask.shape + (1,) * (array.ndim - 2)), array, junk.astype(array.dtype))

    levels = [
        jax.tree.map(lambda a, m=level.mask: spoil(a, m), level)._replace(mask=level.mask) for level in batch.levels
    ]
    rest = jax.tree.map(lambda a: spoil(a, batch.levels[0].mask), (batch.features, batch.targets))
    return Batch(tuple(levels), *rest)


def test_garbage_in_the_padding_changes_nothing(model):
    settings, run = model
    batch = small_batch(settings)
    clean = run(batch)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(clean))
    jax.tree.map(np.testing.assert_array_equal, run(with_garbage(batch)), clean)


def test_more_padding_and_an_empty_pack_change_nothing(model):
    settings, run = model
    wide = small_batch(settings, padding=333)
    levels = [level._replace(mask=level.mask & False) for level in wide.levels]
    empty = with_garbage(wide._replace(levels=tuple(levels)))
    both = jax.tree.map(lambda a, b: np.concatenate([a, b]), wide, empty)
    assert both.features.shape[:2] == (2, 1533)
    for ours, expected in zip(jax.tree.leaves(run(both)), jax.tree.leaves(run(small_batch(settings))), strict=True):
        np.testing.assert_allclose(ours, expected, rtol=1e-3, atol=2e-6)


@pytest.mark.parametrize("case", ["coincident", "one point", "no boundary", "all ignored"])
def test_degenerate_batches_stay_finite(model, case):
    settings, run = model
    count = 1 if case == "one point" else 40
    points = np.random.default_rng(0).random((count, 3), np.float32) * (case != "coincident")
    edge = np.full(count, case != "no boundary")
    labels = np.full(count, -1 if case == "all ignored" else 1, np.int32)
    levels = connected_levels(recipe_of(settings).sample(points), settings)
    crop = Batch(levels, np.ones((count, 6), np.float32), Targets(labels, edge, points * 0, edge))
    result = run(pack([[crop]], small_batch(settings).sizes.tolist()))
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(result))
    assert (result[1].total == 0) == (case == "all ignored")
    assert case != "no boundary" or result[1].direction == 0
