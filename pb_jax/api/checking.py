"""`gradcheck`: every gradient of the library and of one configured model."""

from collections.abc import Mapping
from typing import Any

from pb_jax.api.inputs import Config
from pb_jax.api.settling import requested_settings
from pb_jax.gradcheck.suite import GradientReport, run_suite
from pb_jax.system.jax_setup import setup_jax


def check_model(config: Config = None, overrides: Mapping[str, Any] | None = None) -> GradientReport:
    """Checks each op, each loss and the model of `config` in float64. See the result's `passed`."""
    setup_jax()
    return run_suite(requested_settings(config, None, overrides))
