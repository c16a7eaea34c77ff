"""The authors' side of a comparison, from a checkout of shenglandu/PushBoundary that the caller names."""

import importlib
import os
import sys
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch
from worker import Jobs, peak_host_bytes
from workloads import Workload

from pb_jax.system.allocator import keep_freed_memory
from pb_jax.system.resources import cores

Tensor = Callable[[np.ndarray], torch.Tensor]


class Network(NamedTuple):
    module: torch.nn.Module
    optimizer: torch.optim.Optimizer
    forward: Callable[[], Any]
    loss: Callable[[Any], torch.Tensor]


def _kpconv_config(workload: Workload) -> Any:
    config = importlib.import_module("utils.config").Config()
    config.architecture = ["simple", "resnetb", *["resnetb_strided", "resnetb", "resnetb"] * 4]
    config.architecture += ["nearest_upsample", "unary"] * 4
    config.first_subsampling_dl = workload.settings.data.grid
    config.in_features_dim, config.first_features_dim = workload.batch.features.shape[-1], 128
    config.num_kernel_points, config.KP_extent, config.KP_influence, config.conv_radius = 15, 1.2, "linear", 2.5
    return config


def _kpconv(workload: Workload, tensor: Tensor, device: str) -> Network:
    config, batch = _kpconv_config(workload), workload.batch
    module = importlib.import_module("models.architectures_boundary").KPFCNN(config, range(13), [], [0, 1]).to(device)
    levels, sizes = batch.levels, [int(level.mask.sum()) for level in batch.levels]

    def table(level: int, name: str, into: int) -> torch.Tensor:
        return tensor(np.minimum(getattr(levels[level], name)[0, : sizes[level]], sizes[into]))

    inputs = SimpleNamespace(  # the same points and tables as ours, without the padding
        features=tensor(batch.features[0, : sizes[0]]),
        points=[tensor(level.points[0, :size]) for level, size in zip(levels, sizes, strict=True)],
        neighbors=[table(level, "neighbors", level) for level in range(5)],
        pools=[table(level + 1, "down", level) for level in range(4)],
        upsamples=[table(level, "up", level + 1) for level in range(4)],
    )
    assert batch.targets
    targets = [tensor(array[0, : sizes[0]]) for array in batch.targets[:3]]
    optimizer = torch.optim.SGD(module.parameters(), lr=0.01, momentum=0.98, weight_decay=1e-3)
    return Network(module, optimizer, lambda: module(inputs, config), lambda outputs: module.loss(*outputs, *targets))


def _pointnet2(workload: Workload, tensor: Tensor, device: str) -> Network:
    code, batch = importlib.import_module("models.pointnet2_sem_seg_boundary"), workload.batch
    module, criterion, weights = code.get_model(13).to(device), code.get_loss(), tensor(np.array([0.4, 0.6]))
    columns = tensor(batch.features.reshape(16, 4096, -1)).transpose(1, 2)
    assert batch.targets
    targets = [tensor(array[0]) for array in batch.targets[:3]]

    def loss(outputs: Any) -> torch.Tensor:
        return criterion(*(output.flatten(0, 1) for output in outputs[:3]), *targets, None, None, weights)[0]

    return Network(
        module, torch.optim.Adam(module.parameters(), 1e-3, weight_decay=1e-4), lambda: module(columns), loss
    )


def _build_tables(workload: Workload) -> None:
    """Their subsampling and neighbour search, which run in C++ on one core."""
    dataset = importlib.import_module("datasets.common").PointCloudDataset("benchmark")
    dataset.config, dataset.neighborhood_limits = _kpconv_config(workload), workload.settings.batch.neighbors
    finest, targets = workload.batch.levels[0], workload.batch.targets
    assert targets
    arrays = finest.points, workload.batch.features, targets.boundary, targets.direction, targets.labels
    lengths = np.bincount(finest.crop[finest.mask]).astype(np.int32)
    dataset.segmentation_boundary_inputs(*(a[finest.mask] for a in arrays), lengths, dataset.config.in_features_dim)


def jobs(workload: Workload, platform: str, peer: Path, tuned: bool) -> Jobs:
    """`tuned` gives their code the allocator settings that pb-jax gives itself."""
    if tuned:
        keep_freed_memory()
    torch.set_num_threads(cores())
    torch.set_float32_matmul_precision("high" if platform == "gpu" else "highest")  # TF32, as in JAX
    kpconv, device = workload.settings.model.backbone == "kpconv", "cuda" if platform == "gpu" else "cpu"
    sys.dont_write_bytecode = True
    os.chdir(peer / ("KPConv_Backbone" if kpconv else "PointNet2_Backbone"))  # it finds files by relative paths
    sys.path.insert(0, str(Path.cwd()))

    def tensor(array: np.ndarray) -> torch.Tensor:
        return torch.tensor(array, dtype=torch.float32 if array.dtype.kind == "f" else torch.int64, device=device)

    network = (_kpconv if kpconv else _pointnet2)(workload, tensor, device)
    wait = torch.cuda.synchronize if platform == "gpu" else lambda: None

    def train() -> None:
        network.module.train()
        network.optimizer.zero_grad()
        network.loss(network.forward()).backward()
        if kpconv:
            torch.nn.utils.clip_grad_value_(network.module.parameters(), 100.0)
        network.optimizer.step()
        wait()

    def forward() -> None:
        network.module.eval()
        with torch.inference_mode():
            network.forward()
        wait()

    return {
        "train": train,
        "forward": forward,
        "build": lambda: _build_tables(workload),
        "parameters": lambda: sum(p.numel() for p in network.module.parameters() if p.requires_grad),
        "peak": torch.cuda.max_memory_allocated if platform == "gpu" else peak_host_bytes,
    }
