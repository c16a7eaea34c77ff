"""Runs notebooks from top to bottom, offline, each in an empty folder. Exits 1 if any cell fails."""

import argparse
import os
import socket
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError, CellTimeoutError, DeadKernelError
from traitlets.config import Config

_CELL_SECONDS = 600


def passes(path: Path, keep: Path | None) -> bool:
    """Run one notebook, print its time and any failure, and return whether every cell worked."""
    notebook, started, failure = nbformat.read(path, as_version=4), time.monotonic(), None
    with tempfile.TemporaryDirectory() as folder:
        private = Config({"KernelManager": {"transport": "ipc", "ip": f"{folder}/kernel"}})  # opens no port
        client = NotebookClient(
            notebook, timeout=_CELL_SECONDS, resources={"metadata": {"path": folder}}, config=private
        )
        client.shutdown_kernel = "immediate"  # a graceful exit now and then prints errors of its own
        try:
            client.execute()
        except (CellExecutionError, CellTimeoutError, DeadKernelError) as error:
            failure = error
    if keep:
        keep.mkdir(parents=True, exist_ok=True)
        nbformat.write(notebook, keep / path.name)
    print(
        f"{path.name}: {time.monotonic() - started:.0f} s, " + (f"FAILED\n{failure}" if failure else "ok"), flush=True
    )
    return failure is None


def main() -> None:
    """Run the notebooks that the command line names, or all of them."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("notebooks", nargs="*", type=Path, default=sorted(Path(__file__).parent.glob("*.ipynb")))
    parser.add_argument("--keep", type=Path, help="a folder for copies with their outputs")
    arguments = parser.parse_args()
    workers = 1  # a full run trains against the clock
    if os.environ.get("PB_JAX_SHORT") == "1":  # nearly all compilation, which leaves a core idle
        workers, os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = 2, "1"
    with tempfile.TemporaryDirectory() as cache, socket.socket() as closed, ThreadPoolExecutor(workers) as pool:
        closed.bind(("127.0.0.1", 0))  # never listening, so downloads fail as they do without a network
        address = f"http://127.0.0.1:{closed.getsockname()[1]}"
        os.environ.update(PB_JAX_CACHE=cache, PB_JAX_SAMPLES_URL=address, no_proxy="127.0.0.1")
        passed = list(pool.map(lambda path: passes(path, arguments.keep), arguments.notebooks))
    sys.exit(0 if all(passed) else 1)


if __name__ == "__main__":
    main()
