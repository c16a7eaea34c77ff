"""Runs one side of a comparison in a process of its own, so that its allocator and memory are its own."""

import importlib
import multiprocessing
import resource
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection
from typing import Any

# By name: a function that does the work and waits for it, or that returns a fact.
Jobs = dict[str, Callable[[], Any]]


def peak_host_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def _serve(pipe: Connection, module: str, arguments: tuple) -> None:
    jobs = importlib.import_module(module).jobs(*arguments)
    while name := pipe.recv():
        start = time.perf_counter()
        fact = jobs[name]()
        pipe.send(time.perf_counter() - start if fact is None else fact)


@contextmanager
def worker(module: str, *arguments: Any) -> Iterator[Callable[[str], Any]]:
    """Yields `ask(job)`, which gives the job's seconds or its fact. The jobs are `module.jobs(*arguments)`."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_serve, args=(theirs, module, arguments), daemon=True)
    process.start()
    theirs.close()

    def ask(job: str) -> Any:
        ours.send(job)
        return ours.recv()

    yield ask
    ours.send(None)
    process.join()
