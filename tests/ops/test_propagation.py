import jax
import jax.numpy as jnp
import numpy as np
import pytest

from pb_jax import ops
from tests.helpers import error, padded, padded_table, reference


def test_guided_propagation_matches_the_reference():
    ref, pad = reference("guided_propagation"), 9
    table = padded_table(ref["neighbors"], len(ref["coarse_points"]), pad)
    coarse, fine = padded(ref["coarse_points"], pad), padded(ref["fine_points"], pad)
    names = ("coarse_features", "boundary_probability", "directions")

    def run(features, boundary, directions):
        output = ops.guided_propagation(features, coarse, fine, table, boundary, directions, 0.125)
        return jnp.sin(output).sum(), output

    gradients, output = jax.grad(run, (0, 1, 2), has_aux=True)(*(padded(ref[name], pad) for name in names))
    assert error(output[:-pad], ref["output"]) < 2e-3
    assert not output[-pad:].any()
    for name, gradient in zip(names, gradients, strict=True):
        assert error(gradient[:-pad], ref[f"grad/{name}"]) < 2e-3
        assert not gradient[-pad:].any()


def test_clipped_weights_fall_back_to_the_spatial_ones():
    offsets, valid = np.array([[[1.0, 0, 0], [1.1, 0, 0], [0, 0, 0]]]), np.array([[True, True, False]])

    def weights(boundary, direction):
        return ops.guided_weights(offsets, valid, boundary, direction, 0.125)

    arguments = np.ones(1), np.array([[-1.0, 0, 0]])
    spatial = np.exp(-np.array([1, 1.1]) / 0.125)
    np.testing.assert_allclose(weights(*arguments)[0], [*spatial / spatial.sum(), 0], rtol=1e-5)
    assert all(np.isfinite(j).all() for j in jax.jacrev(weights, (0, 1))(*arguments))


@pytest.mark.parametrize("valid", [True, False])
def test_coincident_points_and_zero_directions_stay_finite(valid):
    def weights(offsets, direction):
        return ops.guided_weights(offsets, np.full((1, 4), valid), np.ones(1), direction, 0.1)

    arguments = np.zeros((1, 4, 3)), np.zeros((1, 3))
    np.testing.assert_allclose(weights(*arguments), 0.25 * valid)
    assert all(np.isfinite(j).all() for j in jax.jacrev(weights, (0, 1))(*arguments))


def test_unnormalised_directions_pull_by_their_length():
    offsets, valid = np.array([[[0.1, 0, 0], [-0.1, 0, 0]]]), np.ones((1, 2), bool)
    short = np.array([[0.1, 0, 0]])
    assert ops.guided_weights(offsets, valid, np.ones(1), short, 0.125)[0, 1] == 0
    spatial = np.exp(-0.8)
    weak = ops.guided_weights(offsets, valid, np.ones(1), short, 0.125, normalize=False)
    assert weak[0, 0] == pytest.approx((spatial + 0.1) / (2 * spatial))


def test_standard_weights_keep_the_near_points_and_always_the_nearest():
    offsets = np.zeros((2, 3, 3))
    offsets[..., 0] = [[0, 0.5, 1.5], [2, 3, 4]]
    weights = ops.standard_weights(offsets, np.ones((2, 3), bool), 1.0)
    np.testing.assert_allclose(weights, [[0.6, 0.4, 0], [1, 0, 0]], rtol=1e-6)


def test_guided_propagation_maps_over_clouds():
    rng = np.random.default_rng(0)
    shapes = [(2, 5, 4), (2, 5, 3), (2, 7, 3)]
    clouds = [*map(rng.random, shapes), rng.integers(0, 6, (2, 7, 3)), rng.random((2, 7)), rng.random((2, 7, 3))]
    mapped = jax.vmap(lambda *cloud: ops.guided_propagation(*cloud, 0.5))(*clouds)
    np.testing.assert_allclose(mapped[1], ops.guided_propagation(*(a[1] for a in clouds), 0.5), rtol=1e-5)
