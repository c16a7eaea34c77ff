"""`check_model`: every gradient of the library and of one configured model."""

from collections.abc import Mapping
from typing import Any

from pb_jax.api.inputs import Config
from pb_jax.api.loading import BackboneLike
from pb_jax.api.planning.run_plan import plan_run
from pb_jax.api.planning.training_data import custom_parts
from pb_jax.gradcheck.suite import GradientReport, run_suite
from pb_jax.models.experiment import LossTerm
from pb_jax.system.jax_setup import setup_jax


def check_model(
    config: Config = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    backbone: BackboneLike = None,
    losses: Mapping[str, LossTerm] | None = None,
) -> GradientReport:
    """Compare the gradients of each op, each loss and a whole model with finite differences, in float64.

    Args:
        config, overrides, backbone, losses: The model to check, as for `train`.

    Returns:
        A report, whose `passed` says whether all gradients agree and no layer is dead.

    Example:
        assert pb_jax.check_model(backbone=Mine()).passed
    """
    setup_jax()
    plan = plan_run(config, overrides or {}, custom_parts(backbone, losses=losses))
    return run_suite(plan.provisional_experiment())
