import jax
import jax.numpy as jnp
from flax.traverse_util import unflatten_dict

from pb_jax.data.batch import Level
from pb_jax.models import KPConv
from tests.helpers import error, padded, padded_table, reference

PAD = 7
BLOCKS = ["block0_0", *(name for n in range(1, 5) for name in (f"down{n}", f"block{n}_0", f"block{n}_1"))]


def our_path(name):
    block, layer, kind = name.split("/")
    number = int(block.removeprefix("block"))
    module = (BLOCKS[number - 1], layer) if number else ("stem",)
    return (*module, *(["norm"] if kind != "kernel" else [] if layer == "conv" else ["linear"]), kind)


def level_of(ref, number):
    points = ref[f"level{number}/points"]
    neighbors, down = padded_table(ref[f"level{number}/neighbors"], len(points), PAD)[None], None
    if number:
        finer = f"level{number - 1}"
        down = padded_table(ref[f"{finer}/pool_neighbors"], len(ref[f"{finer}/points"]), PAD)[None]
    mask = jnp.arange(len(points) + PAD)[None] < len(points)
    return Level(padded(points, PAD)[None], mask, None, neighbors, down)


def test_the_encoder_matches_the_reference():
    ref = reference("kpconv_encoder")
    levels, encoder = (
        [level_of(ref, number) for number in range(5)],
        KPConv(0.05, 16, blocks=(2,), point_stem=False).encoder("encoder"),
    )
    constants = {f"kernel_points{number}": ref[f"level{number}/kernel_points"] for number in range(5)}

    def run(arrays, levels):
        params = unflatten_dict({our_path(name): array for name, array in arrays.items() if name != "features"})
        features = jnp.pad(arrays["features"], ((0, PAD), (0, 0)))[None]
        variables = {"params": params, "constants": constants}
        outputs, _ = encoder.apply(variables, features, levels, True, mutable="batch_stats")
        outputs = [output[0, :-PAD] for output in outputs]
        return sum(jnp.sin(output).mean() for output in outputs), outputs

    arrays = {name: array for name, array in ref.items() if name.startswith(("block", "features"))}
    (scalar, outputs), gradients = jax.jit(jax.value_and_grad(run, has_aux=True))(arrays, levels)
    assert error(scalar, ref["scalar"]) < 1e-4
    for number, output in enumerate(outputs):
        assert error(output, ref[f"level{number}/output"]) < 1e-4
    stored = [name for name in gradients if f"grad/{name}" in ref]
    assert len(stored) == sum(name.startswith("grad/") for name in ref) > 0
    for name in stored:
        assert error(gradients[name], ref[f"grad/{name}"]) < 1e-3, name
