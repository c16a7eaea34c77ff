"""One block of each backbone against independent values, padded as a batch would be."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax.traverse_util import unflatten_dict

import pb_jax
from pb_jax import ops
from pb_jax.data.batch import Batch, Level, pack
from pb_jax.data.pyramid import connected_levels
from pb_jax.models.backbones import kpconv, minkunet
from pb_jax.models.backbones.attention import AttentionBlock
from pb_jax.models.grouping import Neighbors
from pb_jax.ops import sparse
from tests.helpers import ROOT, error, padded, padded_table, reference, village_experiment

PAD = 5


def attention(version):
    return lambda variables, x, near, ref: AttentionBlock(version).apply(variables, x, near, True, mutable=True)


def deformable(variables, x, near, ref):
    influences = ops.kernel_influences(near.offsets, near.valid, ref["kernel_points"], 0.06)
    around = kpconv.Neighborhood(near, ref["kernel_points"], 0.06, influences)
    return kpconv.Block(16, deformable=True).apply(variables, x, near.mask, around, True, mutable=True)


@pytest.mark.parametrize(
    ("name", "block"),
    [("point_transformer_block", attention(1)), ("ptv2_block", attention(2)), ("kpconv_deform_block", deformable)],
)
def test_a_block_matches_the_public_module(name, block):
    ref = reference(name)
    count = len(ref["points"])
    level = Level(padded(ref["points"], PAD)[None], np.arange(count + PAD)[None] < count, None)

    def run(arrays):
        variables = unflatten_dict({key: array for key, array in arrays.items() if key != "features"}, "/")
        near = Neighbors.of(level, level, padded_table(ref["neighbors"], count, PAD)[None])
        output, state = block(variables, jnp.pad(arrays["features"], ((0, PAD), (0, 0)))[None], near, ref)
        penalty = sum(jax.tree.leaves(state.get(kpconv.PENALTIES)))
        return jnp.sin(output[0, :count]).sum() + penalty, (output[0, :count], penalty)

    arrays = {key: array for key, array in ref.items() if key.startswith(("params/", "features"))}
    gradients, (output, penalty) = jax.jit(jax.grad(run, has_aux=True))(arrays)
    assert error(output, ref["output"]) < 1e-4
    np.testing.assert_allclose(penalty, ref.get("penalty", 0), rtol=1e-4)
    # A bias before batch norm or softmax has no gradient, so no relative error either.
    alive = [key for key in arrays if np.linalg.norm(ref[f"grad/{key}"]) > 1e-6]
    assert len(alive) > len(arrays) / 2
    for key in alive:
        assert error(gradients[key], ref[f"grad/{key}"]) < 1e-3, key


@pytest.mark.parametrize("most_gathered", [2**28, 4_000], ids=["whole", "in groups"])
def test_sparse_convolutions_equal_dense_ones_on_the_same_voxels(monkeypatch, most_gathered):
    monkeypatch.setattr(sparse, "_MOST_GATHERED", most_gathered)
    rng = np.random.default_rng(most_gathered)  # other shapes, so that no earlier trace is reused
    voxels = np.argwhere(rng.random((8, 8, 8)) < 0.3)
    experiment = village_experiment(model__backbone="minkunet", model__stem=5)
    points = ((voxels - 4 + rng.uniform(0.1, 0.9, voxels.shape)) * 0.5).astype(np.float32)
    crop = Batch(connected_levels(experiment.pipeline.recipe.sample(points), experiment.pipeline), points)
    fine, coarse = pack([[crop]], crop.sizes + PAD).levels
    parents = np.floor(crop.levels[1].points).astype(int) + 2
    norm = {"params": {"scale": np.ones(4), "bias": np.zeros(4)}}
    norm["batch_stats"] = {"mean": np.zeros(4), "variance": np.full(4, 1 - 1e-5)}  # changes nothing

    def ours(module, arrays, *arguments):
        variables = {"params": {"kernel": arrays[1], "norm": norm["params"]}}
        x = jnp.pad(arrays[0], ((0, PAD), (0, 0)))[None]
        return module.apply(variables | {"batch_stats": {"norm": norm["batch_stats"]}}, x, *arguments, False)[0, :-PAD]

    def dense(arrays, side, stride, sites):
        volume = jnp.zeros((8, 8, 8, 3)).at[tuple(voxels.T)].set(arrays[0])
        kernel = arrays[1].reshape(side, side, side, 3, 4).swapaxes(0, 2)  # x varies fastest
        layout = ("NXYZC", "XYZIO", "NXYZC")
        result = jax.lax.conv_general_dilated(volume[None], kernel, (stride,) * 3, "SAME", dimension_numbers=layout)
        return result[0][tuple(sites.T)]

    def dense_up(arrays):
        volume = jnp.zeros((4, 4, 4, 3)).at[tuple(parents.T)].set(arrays[0])
        children = jnp.einsum("abci,izyxo->axbyczo", volume, arrays[1].reshape(3, 2, 2, 2, 4))
        return children.reshape(8, 8, 8, 4)[tuple(voxels.T)]

    convolution, copying = minkunet.Convolution(4), minkunet.MinkUNet().interpolation([fine, coarse], 0)
    inner = minkunet._inner_cube(fine.neighbors)
    cases = [
        (voxels, (125, 3, 4), (convolution, fine.neighbors, fine.mask), lambda a: dense(a, 5, 1, voxels)),
        (voxels, (27, 3, 4), (convolution, inner, fine.mask), lambda a: dense(a, 3, 1, voxels)),
        (
            voxels,
            (8, 3, 4),
            (minkunet.Convolution(4, True), coarse.down, coarse.mask),
            lambda a: dense(a, 2, 2, parents),
        ),
        (parents, (3, 32), (minkunet.UpConvolution(4), copying, fine), dense_up),
    ]

    def with_gradients(function, arrays):
        output, pull = jax.vjp(function, arrays)
        return output, *pull(jnp.cos(output))[0]

    for sites, shape, (module, *arguments), expected in cases:
        arrays = rng.standard_normal((len(sites), 3), np.float32), rng.standard_normal(shape, np.float32) / 8

        def both(arrays, module=module, arguments=arguments, expected=expected):
            return with_gradients(lambda a: ours(module, a, *arguments), arrays), with_gradients(expected, arrays)

        assert max(map(error, *jax.jit(both)(arrays))) < 1e-5


THIRTY_FOUR_C = {"model.blocks": (2, 3, 4, 6), "model.decoder_widths": (96, 96, 128, 256)}


@pytest.mark.parametrize(
    ("name", "changes", "count"),
    [
        ("s3dis_point_transformer", {"model.retro": False}, 7_767_729),
        ("s3dis_point_transformer", {}, 7_864_903),
        ("scannet_ptv2", {"model.retro": False}, 11_323_948),
        ("scannet_ptv2", {}, 11_515_942),
        ("s3dis_minkunet", {"model.retro": False}, 15_492_493),
        ("s3dis_minkunet", {}, 15_571_323),
        ("scannet_minkunet", {}, 15_572_478),
        ("scannet_minkunet", THIRTY_FOUR_C, 37_943_550),
        ("s3dis_kpconv_deform", {"model.retro": False}, 25_587_758),
    ],
)
def test_the_published_networks_have_the_published_sizes(name, changes, count):
    assert pb_jax.inspect(ROOT / "configs" / f"{name}_retro.py", changes)["parameters"] == count
