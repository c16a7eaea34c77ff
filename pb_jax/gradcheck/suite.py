"""The checks behind `pb-jax gradcheck`: the ops, the whole model, and where the semantic loss reaches."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict

from pb_jax.data.batch import Batch, RawPoints, Targets, pack
from pb_jax.data.pyramid import connected_levels
from pb_jax.geometry.boundaries import boundary_targets
from pb_jax.geometry.knn import KDTree
from pb_jax.gradcheck.differences import GradientCheck, check_gradients
from pb_jax.gradcheck.operations import cases
from pb_jax.gradcheck.precision import in_float64
from pb_jax.models.experiment import Experiment
from pb_jax.system.status import tracked
from pb_jax.training.step import training_losses

MAX_WIDTH = 16  # a wider network has the same layers and rules, and only takes longer
_CROP_POINTS, _CROP_CELLS = 600, 28
_DEAD = 1e-12
# The layers that serve one stream alone, on cells or on raw points.
_STREAM_LAYERS = {
    "boundary": ("boundary_", "head/boundary_"),
    "direction": ("direction_", "head/direction_", "head/pairs/query/"),
}


@dataclass(frozen=True)
class GradientReport:
    """The outcome of `check_model`."""

    width: int | None  # of the model that was checked, if its backbone has that setting
    checks: dict[str, list[GradientCheck]]  # by op, loss or part of the model
    bad_layers: dict[str, str]  # "dead" or "non-finite", by layer
    reach: dict[str, dict[str, float]]  # by "GFP" and "SFP": the semantic loss's gradient norm in each stream

    @property
    def reach_is_right(self) -> bool:
        """Whether the semantic loss reaches the other two streams with guidance, and only then."""
        return not self.reach or (
            all(n > _DEAD for n in self.reach["GFP"].values()) and not any(self.reach["SFP"].values())
        )

    @property
    def passed(self) -> bool:
        """Whether every check passed."""
        agree = all(check.passed for checks in self.checks.values() for check in checks)
        return agree and not self.bad_layers and self.reach_is_right


def small_batch(experiment: Experiment, seed: int = 0, padding: int | np.ndarray = 8) -> Batch:
    """Generate one pack of two crops, with random features. If the model reads raw points, each cell has one."""
    settings, pipeline = experiment.settings, experiment.pipeline
    rng, crops = np.random.default_rng(seed), []
    for _ in range(2):
        cells = np.divmod(rng.choice(_CROP_CELLS**2, _CROP_POINTS, replace=False), _CROP_CELLS)  # no voxel twice
        x, y = (cells + rng.uniform(0.01, 0.99, (2, _CROP_POINTS))) / _CROP_CELLS - 0.5
        points = np.column_stack([x, y, 0.1 * np.sin(8 * x)]) * _CROP_CELLS * settings.data.grid
        labels = np.where(y > 0.4, -1, x > 0.2 * np.sin(9 * y)).astype(np.int32)
        levels = connected_levels(pipeline.recipe.sample(points.astype(np.float32)), pipeline)
        features = rng.standard_normal((len(points), pipeline.features.width), np.float32)
        raw, finest = None, levels[0]
        if settings.model.raw_points:
            points = (points + rng.uniform(-0.3, 0.3, points.shape) * settings.data.grid).astype(np.float32)
            own = features + rng.standard_normal(features.shape, np.float32)
            raw = RawPoints(points, finest.mask, finest.crop, finest.nearest, own)
        targets = Targets(labels, *boundary_targets(points, labels, KDTree(points).query(points, 4)))
        crops.append(Batch(levels, features, targets, raw))
    capacities = (crops[0].sizes + crops[1].sizes + padding).tolist()
    return pack([crops], capacities, capacities[0])


def bad_layers(checks: Sequence[GradientCheck]) -> dict[str, str]:
    """Name the layers whose gradient is zero or not finite.

    A layer is judged whole, since a bias before batch norm has no gradient by construction.
    """
    norms: dict[str, float] = {}
    for check in checks:
        layer = check.name.rpartition("/")[0] or check.name
        norms[layer] = norms.get(layer, 0) + check.norm
    return {name: "dead" if np.isfinite(n) else "non-finite" for name, n in norms.items() if not _DEAD < n < np.inf}


def model_loss(experiment: Experiment, constants: dict, batch: Batch) -> Callable[..., jax.Array]:
    """Return the training loss as a function of the parameters and of the weight on all but the semantic loss."""

    def loss(params: Any, others: float, constants: dict, batch: Batch) -> jax.Array:
        losses, _ = training_losses(constants | {"params": params}, batch, jax.random.key(0), experiment)
        # The penalty stops a gradient on purpose, which no finite difference can follow. It is checked as an op.
        return losses["semantic"] + others * (losses["total"] - losses["semantic"] - losses["deformation"])

    return jax.tree_util.Partial(jax.jit(loss), constants=constants, batch=batch)


def run_suite(experiment: Experiment) -> GradientReport:
    """Check the ops, and a narrow version of the experiment's model on a generated batch."""
    settings = experiment.settings
    width = min(settings.flat().get("model.width", 0), MAX_WIDTH) or None
    small = {"model.width": width, "model.precision": "float32", "batch.neighbors": (8,) * settings.model.levels}
    experiment = experiment.updated(small)
    checks = {
        name: check_gradients(lambda arrays, f=function: f(**arrays), inputs)  # type: ignore[misc]
        for name, (function, inputs) in tracked("Checking ops", cases().items(), len(cases()))
    }

    constants = in_float64(experiment.initial_variables())
    guided = settings.model.guided
    params = constants.pop("params")
    batch = in_float64(small_batch(experiment.updated({"model.guided_levels": guided or (0,)})))
    loss = model_loss(experiment, constants, batch)
    whole = check_gradients(lambda varied: loss(varied, 1.0), params, jit=False)
    for check in whole:
        checks.setdefault(f"model: {check.name.removeprefix('network/').split('/')[0]}", []).append(check)

    reach = {}
    if settings.model.boundary and settings.model.direction:
        other = model_loss(experiment.updated({"model.guided_levels": () if guided else (0,)}), constants, batch)
        for name, own in zip(("GFP", "SFP"), (loss, other) if guided else (other, loss), strict=True):
            with jax.enable_x64(True):
                gradients = in_float64(jax.grad(own)(params, 0.0))
            reach[name] = {stream: _norm(gradients, layers) for stream, layers in _STREAM_LAYERS.items()}
    return GradientReport(width, checks, bad_layers(whole), reach)


def _norm(gradients: dict, layers: tuple[str, ...]) -> float:
    own = (array for name, array in flatten_dict(gradients, sep="/").items() if name.startswith(layers))
    return float(np.sqrt(sum(np.square(array).sum() for array in own)))
