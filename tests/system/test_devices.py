import os
import signal
import socket
import subprocess
import sys

import jax
import pytest

from pb_jax.system import devices
from tests.helpers import ROOT

CONNECTED = """
import sys, jax, pb_jax
pb_jax.connect(sys.argv[1])
print(jax.config.values["jax_cuda_visible_devices"], flush=True)
sys.stdin.read()
"""


def slurm(tasks, nodes):
    """The variables that `srun` gives its first task."""
    values = {"JOB_ID": 1, "STEP_NODELIST": "localhost", "PROCID": 0, "LOCALID": 0}
    values |= {"NTASKS": tasks, "STEP_NUM_TASKS": tasks, "STEP_NUM_NODES": nodes}
    return {f"SLURM_{name}": str(value) for name, value in values.items()}


def test_a_connected_task_sees_all_gpus_of_its_node_and_ends_on_sigterm():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        command = [sys.executable, "-c", CONNECTED, f"127.0.0.1:{listener.getsockname()[1]}"]
    environment = os.environ | slurm(1, 1) | {"JAX_PLATFORMS": "cpu"}
    with subprocess.Popen(command, cwd=ROOT, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as task:
        assert task.stdout.readline().strip() == b"all"
        task.terminate()
        assert task.wait(timeout=20) == -signal.SIGTERM


@pytest.mark.parametrize(
    ("variables", "all_visible"),
    [
        (slurm(2, 2), True),
        (slurm(8, 2), False),
        (slurm(3, 2), False),
        (slurm(8, 2) | {"CUDA_VISIBLE_DEVICES": "0,1,2,3"}, False),
        (slurm(8, 2) | {"CUDA_VISIBLE_DEVICES": "3"}, True),
        (slurm(4, 2) | {"CUDA_VISIBLE_DEVICES": "0,1", "SLURM_GPUS_PER_TASK": "2"}, True),
        (slurm(2, 2) | {"JAX_LOCAL_DEVICE_IDS": "1"}, False),
    ],
)
def test_tasks_that_see_the_same_gpus_leave_the_choice_to_jax(monkeypatch, variables, all_visible):
    calls = []
    monkeypatch.setattr(os, "environ", {"PB_JAX_CACHE": os.environ["PB_JAX_CACHE"]} | variables)
    monkeypatch.setattr(jax.distributed, "initialize", lambda *arguments, **_: calls.append(arguments))
    devices.connect()
    assert calls == [(None, None, None, [] if all_visible else None)]
