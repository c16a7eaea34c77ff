"""Our side of a comparison: the steps that `train` and `predict` run."""

import math
import time
from typing import Any

from worker import Jobs, peak_host_bytes
from workloads import Workload

from pb_jax.data.batch import Batch, pack
from pb_jax.data.pyramid import connected_levels
from pb_jax.system.allocator import release_abandoned_memory
from pb_jax.system.jax_setup import setup_jax


def _product_flops(jaxpr: Any) -> int:
    total = 0
    for equation in jaxpr.eqns:
        if equation.primitive.name == "dot_general":
            (contracted, _), _ = equation.params["dimension_numbers"]
            depth = math.prod(equation.invars[0].aval.shape[axis] for axis in contracted)
            total += 2 * depth * equation.outvars[0].aval.size
        within = sum(_product_flops(inner) for inner in equation.params.values() if hasattr(inner, "eqns"))
        total += within * equation.params.get("length", 1)  # a scan's
    return total


def jobs(workload: Workload, platform: str) -> Jobs:
    setup_jax()
    import jax

    from pb_jax.inference.network import predict_step
    from pb_jax.models.experiment import Experiment
    from pb_jax.training.step import Moment, initial_state, train_step

    jax.config.update("jax_platforms", "cuda,cpu" if platform == "gpu" else "cpu")
    settings, host = workload
    experiment = Experiment(settings)
    state, batch, model = initial_state(experiment), jax.device_put(host), experiment.model
    finest = host.levels[0]
    masks = [finest.mask[0] & (finest.crop[0] == crop) for crop in range(finest.crop.max() + 1)]
    crops = [(finest.points[0, rows], host.features[0, rows]) for rows in masks]

    def build() -> None:
        pyramids = [experiment.pipeline.recipe.sample(points) for points, _ in crops]
        levels = [connected_levels(pyramid, experiment.pipeline) for pyramid in pyramids]
        pack([[Batch(own, features) for own, (_, features) in zip(levels, crops, strict=True)]], host.sizes.tolist())

    def group() -> None:
        if settings.model.backbone == "pointnet2":  # the authors sample and group inside the network
            build()

    def train() -> None:
        nonlocal state
        group()
        state, _ = jax.block_until_ready(train_step(state, batch, Moment.at(settings, 0, 0), experiment))
        release_abandoned_memory()

    def forward() -> None:
        group()
        jax.block_until_ready(predict_step(state.variables, batch._replace(targets=None), experiment))
        release_abandoned_memory()

    def floor() -> float:
        """Seconds for the forward pass's matrix products alone, at the rate of one large product."""
        side = 8192 if platform == "gpu" else 2048
        square, product, times = jax.random.normal(jax.random.key(0), (side, side)), jax.jit(jax.numpy.matmul), []
        for _ in range(8):
            start = time.perf_counter()
            product(square, square).block_until_ready()
            times.append(time.perf_counter() - start)
        return _product_flops(jax.make_jaxpr(model.apply)(state.variables, batch)) * min(times) / (2 * side**3)

    def peak() -> int:
        return jax.devices()[0].memory_stats()["peak_bytes_in_use"] if platform == "gpu" else peak_host_bytes()

    facts = {"parameters": experiment.count_parameters, "floor": floor, "peak": peak}
    return {"train": train, "forward": forward, "build": build, **facts}
