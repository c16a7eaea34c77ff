"""Padding changes nothing, and degenerate batches stay finite, for every backbone."""

import jax
import numpy as np
import pytest

from pb_jax.data.batch import Batch, RawPoints, Targets, pack
from pb_jax.data.pyramid import connected_levels
from pb_jax.gradcheck.precision import in_float64
from pb_jax.gradcheck.suite import small_batch
from pb_jax.inference.network import predict_step
from pb_jax.training.step import loss_and_gradients
from tests.helpers import MODELS, village_experiment

pytestmark = pytest.mark.usefixtures("quick_compile")

step = jax.jit(loss_and_gradients, static_argnames="experiment")


@pytest.fixture(scope="module", params=MODELS)
def model(request):
    """With both switches on. One has three levels, for guidance above level 0."""
    levels = 3 if request.param == "kpconv" else 2
    experiment = village_experiment(
        **MODELS[request.param],
        model__direction_head="vector" if request.param in ("raw", "edgemax", "pointnet2") else "linear",
        model__levels=levels,
        batch__neighbors=(8,) * levels,
        model__guided_levels=tuple(range(levels - 1)),
        model__retro=True,
        retro__k=4,
        retro__rates=(1, 2, 1)[:levels],
    )
    variables = experiment.initial_variables()

    def run(batch, variables=variables):
        probabilities = predict_step(variables, batch, experiment, () if batch.raw else ("coarse",))
        return jax.tree.map(lambda array: array[0, :1200], probabilities), *step(
            variables, batch, jax.random.key(0), experiment
        )

    return experiment, run, variables


def with_garbage(batch):
    rng = np.random.default_rng(0)

    def spoil(array, mask):
        junk = (
            rng.integers(-5, 50, array.shape)
            if array.dtype.kind != "f"
            else rng.choice([np.nan, np.inf, 1e30], array.shape)
        )
        return np.where(mask.reshape(mask.shape + (1,) * (array.ndim - 2)), array, junk.astype(array.dtype))

    def spoiled(part):
        return part and jax.tree.map(lambda array: spoil(array, part.mask), part)._replace(mask=part.mask)

    features = spoil(batch.features, batch.levels[0].mask)
    targets = jax.tree.map(lambda array: spoil(array, batch.mask), batch.targets)
    return Batch(tuple(map(spoiled, batch.levels)), features, targets, spoiled(batch.raw))


def test_garbage_in_the_padding_changes_nothing(model):
    experiment, run, _ = model
    batch = small_batch(experiment)
    clean = run(batch)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(clean))
    jax.tree.map(np.testing.assert_array_equal, run(with_garbage(batch)), clean)


def test_descent_lowers_the_loss(model):
    experiment, run, variables = model
    _, before, gradients, _ = run(batch := small_batch(experiment))
    params = jax.tree.map(
        lambda array, slope: np.asarray(array) - 0.01 * np.asarray(slope), variables["params"], gradients
    )
    assert run(batch, variables | {"params": jax.device_put(params)})[1]["total"] < before["total"]


@pytest.mark.parametrize(
    "model", [pytest.param(name, marks=() if name == "raw" else pytest.mark.slow) for name in MODELS], indirect=True
)
def test_more_padding_and_an_empty_pack_change_nothing(model):
    """In float64: another order of summation can tip a float32 value over a ReLU's kink."""
    experiment, run, variables = model
    wide = small_batch(experiment, padding=333)
    levels = [level._replace(mask=level.mask & False) for level in wide.levels]
    raw = wide.raw and wide.raw._replace(mask=wide.raw.mask & False)
    empty = with_garbage(wide._replace(levels=tuple(levels), raw=raw))
    both = jax.tree.map(lambda a, b: np.concatenate([a, b]), wide, empty)
    assert both.features.shape[:2] == (2, 1533)
    with jax.enable_x64(True):
        results = [jax.tree.leaves(run(*in_float64((batch, variables)))) for batch in (both, small_batch(experiment))]
    for ours, expected in zip(*results, strict=True):
        np.testing.assert_allclose(ours, expected, rtol=1e-7, atol=1e-10)


@pytest.mark.parametrize("case", ["coincident", "one point", "no boundary", "all ignored"])
def test_degenerate_batches_stay_finite(model, case):
    experiment, run, _ = model
    count = 1 if case == "one point" else 40
    points = np.random.default_rng(0).random((count, 3), np.float32) * (case != "coincident")
    edge = np.full(count, case != "no boundary")
    labels = np.full(count, -1 if case == "all ignored" else 1, np.int32)
    levels = connected_levels(experiment.pipeline.recipe.sample(points), experiment.pipeline)
    features, finest, sizes = np.ones((count, 6), np.float32), levels[0], small_batch(experiment).sizes.tolist()
    raw = RawPoints(points, finest.mask, finest.crop, finest.nearest, features)
    targets = Targets(labels, edge, points * 0, edge)
    crop = Batch(levels, features, targets, raw if experiment.settings.model.raw_points else None)
    result = run(pack([[crop]], sizes, sizes[0]))
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(result))
    assert (result[1]["total"] == result[1]["deformation"]) == (case == "all ignored")
    assert case != "no boundary" or result[1]["direction"] == 0
