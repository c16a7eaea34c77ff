"""Data parallelism: packs are split over devices, and everything else is copied to each."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from pb_jax.errors import InputError
from pb_jax.system.jax_setup import setup_jax
from pb_jax.system.parallel import ProcessGroup
from pb_jax.system.resources import cores

# Tuning a Triton kernel for every matrix product triples a GPU's compile time, and cuBLAS is about as fast.
COMPILER_OPTIONS = {"xla_gpu_enable_triton_gemm": False}
_WORKERS_PER_DEVICE = 16


def connect(coordinator: str | None = None, processes: int | None = None, process_id: int | None = None) -> None:
    """Join this process to others, on any machines, so that they share one job. Call it before JAX first computes.

    Under Slurm's `srun`, all arguments may be left out. There, a task that is alone on its node uses all the GPUs
    that it sees, and several tasks on a node take one each.

    Args:
        coordinator: HOST:PORT at which process 0 listens.
        processes: How many processes there are.
        process_id: Which of them this is, from 0.

    Example:
        >>> pb_jax.connect("node1:1234", processes=2, process_id=0)
    """
    explicit = (coordinator, processes, process_id)
    if None in explicit and "SLURM_STEP_NUM_TASKS" not in os.environ:
        raise InputError("outside Slurm, --coordinator, --processes and --process-id are all needed")
    if processes is not None and process_id is not None and not 0 <= process_id < processes:
        raise InputError(f"--process-id must be from 0 to {processes - 1}, not {process_id}")
    setup_jax()
    # JAX listens on every interface by default, which a job on one machine has no need of.
    local = coordinator is not None and coordinator.startswith(("127.", "localhost:", "[::1]"))
    # That service would catch SIGTERM and only note it, so the process would go on until it is killed.
    jax.config.update("jax_enable_preemption_service", False)
    jax.distributed.initialize(*explicit, _local_gpus(), coordinator_bind_address=coordinator if local else None)
    ProcessGroup.rank, ProcessGroup.size = jax.process_index(), jax.process_count()


def _local_gpus() -> list[int] | None:
    """Return JAX's `local_device_ids`: [] for all visible GPUs, or None for the one numbered as this node's task."""
    get = os.environ.get
    if "SLURM_STEP_NUM_TASKS" not in os.environ or get("JAX_LOCAL_DEVICE_IDS"):
        return None
    # Processes get equal shares of a batch, so a task takes a whole node only if every task has one.
    alone = get("SLURM_STEP_NUM_TASKS") == get("SLURM_STEP_NUM_NODES")
    sees_only_its_own = "SLURM_GPUS_PER_TASK" in os.environ or len(get("CUDA_VISIBLE_DEVICES", ",").split(",")) == 1
    return [] if alone or sees_only_its_own else None


def describe() -> str:
    """Return the devices in words, such as "2 × gpu (NVIDIA H100)"."""
    device = jax.devices()[0]
    text = f"{jax.device_count()} × " * (jax.device_count() > 1) + f"{device.platform} ({device.device_kind})"
    if device.platform == "gpu":
        precision = jax.config.values["jax_default_matmul_precision"]
        text += f", matmul precision {precision or 'TF32 where the card has it'}"
    return text + f" in {ProcessGroup.size} processes" * (ProcessGroup.size > 1)


def accelerated() -> bool:
    """Return whether the network runs on anything but the CPU."""
    return jax.default_backend() != "cpu"


def cores_per_device() -> float:
    """Return how many cores there are for each device, in the process that has the fewest. All must call it."""
    return float(from_all(cores() / jax.local_device_count()).min())


def data_workers() -> int:
    """Return how many processes should build batches: 0 for a CPU, which threads keep up with, or few cores."""
    if not accelerated() or cores() < 4:
        return 0
    return min(cores() - 1, _WORKERS_PER_DEVICE * jax.local_device_count())


def _placed(tree: Any, spec: PartitionSpec, local: bool) -> Any:
    sharding = NamedSharding(Mesh(np.array(jax.local_devices() if local else jax.devices()), "packs"), spec)
    if sharding.is_fully_addressable:
        return jax.device_put(tree, sharding)
    return jax.tree.map(lambda array: jax.make_array_from_process_local_data(sharding, np.asarray(array)), tree)


def split(batch: Any, *, local: bool = False) -> Any:
    """Spread this process's packs over its devices, as part of a global batch unless `local`."""
    return _placed(batch, PartitionSpec("packs"), local)


def replicate(tree: Any, *, local: bool = False) -> Any:
    """Copy `tree` to every device, or if `local` to this process's. Every process must pass the same values."""
    return _placed(jax.device_get(tree) if ProcessGroup.size > 1 else tree, PartitionSpec(), local)


def own_packs(packs: int) -> range:
    """Return the packs of a global batch that this process builds."""
    return range(packs * ProcessGroup.rank // ProcessGroup.size, packs * (ProcessGroup.rank + 1) // ProcessGroup.size)


def from_all(values: Any) -> np.ndarray:
    """Gather every process's `values` as [processes, ...], in 32 bits if there are several. All must call it."""
    return np.asarray(values)[None] if ProcessGroup.size == 1 else multihost_utils.process_allgather(np.asarray(values))


@contextmanager
def memory_advice(advice: str) -> Iterator[None]:
    """Turn a device's running out of memory within the block into an `InputError` that ends with `advice`."""
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        raise InputError(f"the device ran out of memory; {advice}") from error
