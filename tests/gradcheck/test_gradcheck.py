import jax
import jax.numpy as jnp
import numpy as np
import pytest

from pb_jax import check_gradients
from pb_jax.gradcheck import suite
from pb_jax.gradcheck.precision import in_float64
from pb_jax.ops import masked
from tests.helpers import BACKBONES, sets, village_experiment

X = np.random.default_rng(0).standard_normal((20, 3))
SMALL = ["--set", "model.levels=2", "--set", "model.width=8"]


def with_slope(function, factor):
    planted = jax.custom_vjp(function)
    planted.defvjp(lambda x: jax.vjp(function, x), lambda pull, grad: (factor * pull(grad)[0],))
    return planted


@pytest.mark.parametrize(
    ("changes", "parts"),
    [
        pytest.param({}, ["edge_max", "model: encoder", "model: head"], id="default"),
        pytest.param({"model.retro": True}, ["model: retro", "model: head"], id="retro", marks=pytest.mark.slow),
        pytest.param({"model.backbone": "kpconv"}, ["model: direction_head"], id="cells", marks=pytest.mark.slow),
    ],
)
def test_the_command_passes_and_shows_where_the_semantic_loss_reaches(command, monkeypatch, changes, parts):
    if changes:  # the ops are the same for every model
        monkeypatch.setattr(suite, "cases", dict)
    status, output, _ = command("gradcheck", *SMALL, *sets(changes))
    assert status == 0 and "FAILED" not in output
    assert all(part in output for part in parts)
    rows = {line.split()[0]: line.split()[1:] for line in output.splitlines() if line[:3] in ("GFP", "SFP")}
    assert min(map(float, rows["GFP"])) > 1e-6 and max(map(float, rows["SFP"])) == 0


def test_the_command_fails_on_a_planted_backward_rule(command, monkeypatch):
    def wrong(saved, grads):
        to_x, _, to_scale, to_bias = masked._normalize_backward(saved, grads)
        return to_x, None, 1.001 * to_scale, to_bias

    name = "masked_normalize (custom rule)"
    monkeypatch.setattr(suite, "cases", lambda case=suite.cases()[name]: {name: case})  # noqa: B008
    monkeypatch.setattr(masked._normalize, "bwd", wrong)
    jax.clear_caches()
    plain = sets({"model.backbone": "kpconv", "model.streams": ""})
    status, output, _ = command("gradcheck", *SMALL, *plain)
    jax.clear_caches()
    failed = [line for line in output.splitlines() if line.startswith("FAILED ")]
    assert status == 1 and f"FAILED {name}, scale" in output and "encoder/stem/norm/scale" in output
    assert all("scale" in line for line in failed)


@pytest.mark.parametrize("function", [jnp.sin, jax.nn.relu])
@pytest.mark.parametrize("factor", [1, 1.001, 0, -1, np.nan])
def test_only_the_right_slope_passes_even_on_a_kink(function, factor):
    (check,) = check_gradients(with_slope(function, factor), np.where(X > 1, 0, X))
    assert check.passed == (factor == 1)
    assert (check.kinks > 0) == (function is jax.nn.relu and not np.isnan(factor))


def test_a_function_with_no_smooth_stretch_does_not_pass():
    (check,) = check_gradients(lambda x: jnp.abs(jnp.sin(1e9 * x)), X)
    assert not check.passed and np.isnan(check.error)


def test_dead_and_non_finite_layers_are_named():
    params = {
        "live": {"kernel": X, "bias": X},
        "unused": {"kernel": X},
        "broken": {"kernel": 0 * X},
        "table": np.arange(3),
    }
    checks = check_gradients(lambda p: p["live"]["kernel"] + jnp.sqrt(p["broken"]["kernel"] ** 2), params)
    assert suite.bad_layers(checks) == {"unused": "dead", "broken": "non-finite"}


def test_an_untraced_function_that_drops_to_float32_is_refused():
    with pytest.raises(ValueError, match="float64"):
        check_gradients(lambda x: x.astype(jnp.float32), X, jit=False)


@pytest.mark.slow
@pytest.mark.parametrize("backbone", BACKBONES)
def test_every_backbone_passes_on_cells_with_both_switches_on(backbone, quick_compile):
    """Along one direction for each module: the command's test shows each array of one backbone."""
    experiment = village_experiment(model__backbone=backbone, model__retro=True, retro__k=4, retro__width=8)
    variables = in_float64(experiment.initial_variables())
    params, rng = variables.pop("params"), np.random.default_rng(0)
    directions = jax.tree.map(lambda array: 0.1 * rng.standard_normal(array.shape), params)
    loss = suite.model_loss(experiment, variables, in_float64(suite.small_batch(experiment)))

    def along(steps):
        moved = {
            name: jax.tree.map(lambda p, d, s=steps[name]: p + s * d, params[name], directions[name]) for name in params
        }
        return loss(moved, 1.0)

    checks = check_gradients(along, dict.fromkeys(params, 0.0))
    assert len(checks) >= 6 and all(check.passed and check.norm > 0 for check in checks), checks
