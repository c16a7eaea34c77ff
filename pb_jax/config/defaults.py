"""The two starting points of a run's settings: the papers' recipes, and pb-jax's defaults."""

from typing import Any

# Measured on the data unless they are stated.
DERIVED = (
    "data.classes",
    "data.features",
    "data.channels",
    "data.scaling",
    "data.grid",
    "data.holdout",
    "crop.radius",
    "crop.max_points",
    "batch.packs",
    "batch.crops",
    "batch.capacities",
    "batch.neighbors",
    "model.r",
    "retro.height",
    "loss.class_weights",
    "predict.max_points",
)

# Each of the two is laid over the values in `settings.py`, and neither reads the other. `None` means "derive it".
PAPER: dict[str, Any] = dict.fromkeys(DERIVED) | {"model.point_stem": False}
DEFAULTS: dict[str, Any] = dict.fromkeys(DERIVED) | {
    "data.preset": None,
    "data.layers": None,
    "crop.balance": 1.0,
    "augment.thin_probability": None,
    "augment.drop": ("rgb", "intensity", "returns"),
    "model.light_streams": True,
    "loss.jaccard": 1.0,
    "loss.balance": 0.35,
}
