"""Runs a function in other processes, for host work that threads cannot spread because they share the GIL.

Not `multiprocessing`: forking a process that runs JAX is unsafe, and spawning runs the user's script again. Not loky:
its pipes cost the parent over three times the CPU time for a batch of 20 MB.
"""

import os
import pickle
import queue
import signal
import socket
import struct
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, TypeVar

import cloudpickle
import numpy as np

from pb_jax.system.allocator import keep_freed_memory
from pb_jax.system.resources import cache_dir

T = TypeVar("T")
R = TypeVar("R")

_ALIGNMENT = 64  # bytes


def _send(link: socket.socket, value: Any) -> None:
    """Send a pickle of `value`, followed by its arrays straight from their own memory."""
    buffers: list[pickle.PickleBuffer] = []
    # cloudpickle also carries what a notebook or script defines, which a worker could not import.
    message = cloudpickle.dumps(value, 5, buffer_callback=buffers.append)
    parts = [memoryview(message), *(one.raw() for one in buffers)]
    link.sendall(struct.pack(f"{len(parts) + 1}q", len(parts), *map(len, parts)))
    for part in parts:
        link.sendall(part)
        link.sendall(bytes(-len(part) % _ALIGNMENT))


def _read(link: socket.socket, size: int) -> np.ndarray:
    buffer, filled = np.empty(size, np.uint8), 0
    while filled < size:
        if not (count := link.recv_into(buffer[filled:].data, 0, socket.MSG_WAITALL)):
            raise EOFError
        filled += count
    return buffer


def _receive(link: socket.socket) -> Any:
    sizes = _read(link, 8 * _read(link, 8).view(np.int64).item()).view(np.int64)
    starts = np.r_[0, np.cumsum(sizes + -sizes % _ALIGNMENT)]
    whole = _read(link, starts[-1])
    message, *buffers = (whole[start : start + size].data for start, size in zip(starts[:-1], sizes, strict=True))
    return pickle.loads(message, buffers=buffers)


def _serve(link: socket.socket) -> None:
    """Answer calls until the other side closes, as it also does when it is killed."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a scheduler signals every process, but the parent must save first
    keep_freed_memory()
    with suppress(EOFError, ConnectionError):
        function = _receive(link)
        while True:
            item = _receive(link)
            try:
                answer: tuple = function(item), None
            except Exception as error:  # raised again in the caller
                answer = None, error
            _send(link, answer)


@contextmanager
def in_processes(function: Callable[[T], R], count: int) -> Iterator[Callable[[T], R]]:
    """Start `count` processes, and yield a stand-in for `function` that as many threads can call at once.

    `function` may be a lambda, or be defined in a notebook or script, which is not run again. POSIX only.
    """
    idle = queue.SimpleQueue[socket.socket]()
    started: set[socket.socket] = set()

    def call(item: T) -> R:
        link = idle.get()
        try:
            if link not in started:
                _send(link, function)
                started.add(link)
            _send(link, item)
            result, error = _receive(link)
        except (EOFError, ConnectionError):
            raise ChildProcessError("a data worker died, perhaps for lack of memory; lower --threads") from None
        finally:
            idle.put(link)
        if error:
            raise error
        return result

    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"}
    # A user's function may call JAX, which must leave the accelerator to the parent.
    environment |= {"PB_JAX_CACHE": str(cache_dir()), "JAX_PLATFORMS": "cpu"}
    with ExitStack() as stack:
        for _ in range(count):
            ours, theirs = socket.socketpair()
            with theirs:  # in a session of its own, which Ctrl-C does not reach
                command = [sys.executable, "-P", "-m", __name__]
                process = subprocess.Popen(command, stdin=theirs.fileno(), env=environment, start_new_session=True)
            stack.enter_context(process)
            stack.callback(process.kill)
            idle.put(stack.enter_context(ours))
        yield call


if __name__ == "__main__":
    _serve(socket.socket(fileno=0))
