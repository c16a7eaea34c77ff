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

# These depend on whether the model labels raw points or cells.
ON_RAW_POINTS: dict[str, Any] = {
    "data.subsample": False,
    "data.layers": 1,
    "data.direction_reach": 1.25,
    "augment.thin_probability": 0.7,
    "augment.drop_probability": 0.1,
    "loss.lambda2": 2.0,
}
ON_CELLS: dict[str, Any] = {
    "data.subsample": True,
    "data.direction_reach": 2.5,
    "augment.drop_probability": 0.2,
    "loss.lambda2": 0.3,
}

DEFAULTS: dict[str, Any] = dict.fromkeys([*DERIVED, *ON_RAW_POINTS]) | {
    "data.preset": None,
    "augment.densities": None,
    "data.boundary_on": "crop",
    "crop.balance": 1.0,
    "batch.reuse": None,
    "augment.drop": ("rgb", "intensity", "returns", "echoes"),
    "model.backbone": "edgemax",
    "model.raw_points": None,
    "model.direction_head": "vector",
    "model.light_streams": True,
    "loss.jaccard": 1.0,
    "loss.balance": 0.35,
    "optimizer.name": None,
}
