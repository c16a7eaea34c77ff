"""Keeps the devices supplied with batches."""

import itertools
from collections.abc import Callable, Generator
from contextlib import nullcontext

from pb_jax.data.batch import Batch
from pb_jax.system import devices
from pb_jax.system.parallel import ordered_map
from pb_jax.system.resources import cores
from pb_jax.system.workers import in_processes

_THREADS = 4  # more only fight over the GIL


def batches_from(step: int, batch_at: Callable[[int], Batch], *, stored: bool) -> Generator[Batch, None, None]:
    """Yield the batches of `step` and all later ones, on the devices, made a bounded distance ahead."""
    processes = 0 if stored else devices.data_workers()
    with in_processes(batch_at, processes) if processes else nullcontext(batch_at) as build:
        threads = processes or min(cores(), _THREADS)
        yield from ordered_map(lambda number: devices.split(build(number)), itertools.count(step), threads)
