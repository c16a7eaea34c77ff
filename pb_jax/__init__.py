"""Boundary-aware semantic segmentation of 3D point clouds. docs/api.md describes what is exported here."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pb_jax.api.batching import Batches as Batches
    from pb_jax.api.batching import batches as batches
    from pb_jax.api.checking import check_model as check_model
    from pb_jax.api.configs import default_config as default_config
    from pb_jax.api.configs import paper_config as paper_config
    from pb_jax.api.demo import demo as demo
    from pb_jax.api.evaluating import evaluate as evaluate
    from pb_jax.api.evaluating import pool as pool
    from pb_jax.api.inspecting import inspect as inspect
    from pb_jax.api.loading import export as export
    from pb_jax.api.loading import load as load
    from pb_jax.api.predicting import Prediction as Prediction
    from pb_jax.api.predicting import predict as predict
    from pb_jax.api.predicting import predict_files as predict_files
    from pb_jax.api.predicting import predict_levels as predict_levels
    from pb_jax.api.preparing import prepare as prepare
    from pb_jax.api.reporting import report as report
    from pb_jax.api.submitting import submit as submit
    from pb_jax.api.training import train as train
    from pb_jax.api.viewing import view as view
    from pb_jax.config.files import load_config as load_config
    from pb_jax.data.features import Feature as Feature
    from pb_jax.datasets.samples import sample_tiles as sample_tiles
    from pb_jax.errors import InputError as InputError
    from pb_jax.gradcheck.differences import check_gradients as check_gradients
    from pb_jax.io import PointCloud as PointCloud
    from pb_jax.io import Source as Source
    from pb_jax.io import read_cloud as read_cloud
    from pb_jax.io import write_cloud as write_cloud
    from pb_jax.runs import Run as Run
    from pb_jax.system.devices import connect as connect
    from pb_jax.system.resources import limit_threads as limit_threads
    from pb_jax.system.status import set_quiet as set_quiet

# Each name is imported on first use, so that `pb-jax --help` does not wait for JAX.
_EXPORTS = {
    "api.batching": ["Batches", "batches"],
    "api.checking": ["check_model"],
    "api.configs": ["default_config", "paper_config"],
    "api.demo": ["demo"],
    "api.evaluating": ["evaluate", "pool"],
    "api.inspecting": ["inspect"],
    "api.loading": ["export", "load"],
    "api.predicting": ["Prediction", "predict", "predict_files", "predict_levels"],
    "api.preparing": ["prepare"],
    "api.reporting": ["report"],
    "api.submitting": ["submit"],
    "api.training": ["train"],
    "api.viewing": ["view"],
    "config.files": ["load_config"],
    "data.features": ["Feature"],
    "datasets.samples": ["sample_tiles"],
    "system.devices": ["connect"],
    "errors": ["InputError"],
    "gradcheck.differences": ["check_gradients"],
    "io": ["PointCloud", "Source", "read_cloud", "write_cloud"],
    "runs": ["Run"],
    "system.resources": ["limit_threads"],
    "system.status": ["set_quiet"],
}
__all__ = [name for names in _EXPORTS.values() for name in names]


def __getattr__(name: str) -> Any:
    for module, names in _EXPORTS.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
