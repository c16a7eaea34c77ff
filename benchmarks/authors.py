"""The authors' side of against_authors.py. It runs in its own process, on a checkout that the caller names."""

import importlib
import os
import sys
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from pb_jax.data.batch import Batch
from pb_jax.runtime import cores, keep_freed_memory

Jobs = dict[str, Callable[[], Any]]


def _tensor(array: np.ndarray) -> torch.Tensor:
    """Indices and labels become int64, which PyTorch wants."""
    return torch.tensor(array, dtype=torch.float32 if array.dtype.kind == "f" else torch.int64)


def _kpconv(batch: Batch, grid: float) -> tuple[torch.nn.Module, Jobs]:
    config = importlib.import_module("utils.config").Config()
    config.architecture = ["simple", "resnetb", *["resnetb_strided", "resnetb", "resnetb"] * 4]
    config.architecture += ["nearest_upsample", "unary"] * 4
    config.first_subsampling_dl, config.in_features_dim = grid, batch.features.shape[-1]
    config.first_features_dim, config.num_kernel_points, config.KP_extent = 128, 15, 1.2
    config.conv_radius, config.KP_influence, config.batch_norm_momentum = 2.5, "linear", 0.02
    network = importlib.import_module("models.architectures_boundary").KPFCNN(config, range(13), [], [0, 1])
    optimizer = torch.optim.SGD(network.parameters(), lr=0.01, momentum=0.98, weight_decay=1e-3)

    # The same points and tables as ours, without the padding.
    levels, sizes = batch.levels, [int(level.mask.sum()) for level in batch.levels]

    def table(level: int, name: str, into: int) -> torch.Tensor:
        return _tensor(np.minimum(getattr(levels[level], name)[0, : sizes[level]], sizes[into]))

    inputs = SimpleNamespace(
        features=_tensor(batch.features[0, : sizes[0]]),
        points=[_tensor(level.points[0, :size]) for level, size in zip(levels, sizes, strict=True)],
        neighbors=[table(level, "neighbors", level) for level in range(5)],
        pools=[table(level + 1, "down", level) for level in range(4)],
        upsamples=[table(level, "up", level + 1) for level in range(4)],
    )
    targets = [_tensor(array[0, : sizes[0]]) for array in (batch.targets or ())[:3]]

    def train() -> None:
        optimizer.zero_grad()
        network.loss(*network(inputs, config), *targets).backward()
        torch.nn.utils.clip_grad_value_(network.parameters(), 100.0)
        optimizer.step()

    return network, {"train": train, "forward": lambda: network(inputs, config)}


def serve(pipe: Connection, peer: Path, batch: Batch, grid: float, tuned: bool) -> None:
    """Sends the parameter count, then the seconds that each job named over `pipe` takes."""
    if tuned:
        keep_freed_memory()
    torch.set_num_threads(cores())
    sys.dont_write_bytecode = True
    os.chdir(peer / "KPConv_Backbone")  # the code finds its kernel points by a relative path
    sys.path.insert(0, str(Path.cwd()))
    network, jobs = _kpconv(batch, grid)
    pipe.send(sum(p.numel() for p in network.parameters() if p.requires_grad))
    while job := pipe.recv():
        network.train(job == "train")
        with torch.inference_mode(job != "train"):
            start = time.perf_counter()
            jobs[job]()
            pipe.send(time.perf_counter() - start)
