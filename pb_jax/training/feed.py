"""Keeps the devices supplied with batches."""

import functools
import itertools
import math
from collections import deque
from collections.abc import Callable, Generator
from contextlib import closing, nullcontext
from dataclasses import dataclass

from pb_jax.data.batch import Batch
from pb_jax.data.parcels import Parcel, built_parcel
from pb_jax.system import devices
from pb_jax.system.parallel import ordered_map
from pb_jax.system.resources import cores
from pb_jax.system.workers import in_processes

_THREADS = 4  # more only fight over the GIL
_CORES_FOR_A_DEVICE = 9  # so many build the default model's batches as fast as a GPU uses them
_MOST_REUSE = 5


def suited_reuse() -> int:
    """Return for how many steps a batch must serve, so that the cores at hand keep up with the devices."""
    if not devices.accelerated():
        return 1
    return min(math.ceil(_CORES_FOR_A_DEVICE / devices.cores_per_device()), _MOST_REUSE)


@dataclass(frozen=True)
class Feed:
    """The batches of a run. Each step's is a pure function of the step's number."""

    batch_at: Callable[[int], Batch]
    reuse: int = 1  # the steps that each batch serves
    stored: bool = False  # whether `batch_at` only reads from disk

    @property
    def repeats(self) -> bool:
        """Whether crops come more than once, and so must be turned anew on the device."""
        return self.stored or self.reuse > 1

    def starting_at(self, step: int) -> Generator[Parcel, None, None]:
        """Yield the batches of `step` and all later ones, on the devices. They are built ahead, and wait on the host.

        Steps go in rounds of `reuse`. Round r takes the batches r to r + reuse − 1 in turn, so it needs one new batch,
        and other batches come between the steps that one serves.
        """
        processes, (first, turn) = 0 if self.stored else devices.data_workers(), divmod(step, self.reuse)
        parcel_at = functools.partial(built_parcel, self.batch_at)  # which a worker can run without importing JAX
        with (
            in_processes(parcel_at, processes) if processes else nullcontext(parcel_at) as build,
            closing(ordered_map(build, itertools.count(first), processes or min(cores(), _THREADS))) as built,
        ):
            placed = (parcel._replace(buffers=devices.split(parcel.buffers)) for parcel in built)
            recent = deque(itertools.islice(placed, self.reuse - 1), self.reuse)
            for newest in placed:
                recent.append(newest)
                yield from list(recent)[turn:]
                turn = 0
