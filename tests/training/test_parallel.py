"""Several devices and several processes, all on this machine."""

import json
import os
import re
import socket
import subprocess
import sys

import numpy as np
import pytest

import pb_jax
from tests.helpers import ROOT, TINY, sets, village
from tests.training.parallel_probe import result


@pytest.fixture(scope="module", autouse=True)
def quick_compile_in_each_process():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
        yield


def free_address():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{listener.getsockname()[1]}"


def run_together(commands, devices=1, **environment):
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)} | environment
    options = {"cwd": ROOT, "env": environment, "stderr": subprocess.PIPE, "text": True}
    processes = [subprocess.Popen([sys.executable, "-m", *map(str, command)], **options) for command in commands]
    try:
        messages = [process.communicate(timeout=240)[1] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0] * len(commands), messages
    return messages


def two_commands(*arguments):
    team = ["--coordinator", free_address(), "--processes", 2, "--process-id"]
    return run_together([["pb_jax", *arguments, *team, rank] for rank in range(2)])


@pytest.fixture(scope="module")
def on_one_device():
    return result()


@pytest.mark.parametrize("processes", [1, 2])
def test_four_devices_give_the_one_device_loss_and_gradients(tmp_path, on_one_device, processes):
    address = free_address()
    teams = [[]] if processes == 1 else [[address, 0], [address, 1]]
    run_together(
        [["tests.training.parallel_probe", tmp_path / str(i), *t] for i, t in enumerate(teams)], 4 // processes
    )
    for rank in range(processes):
        found = np.load(tmp_path / f"{rank}.npz")
        assert found["devices"] == 4
        for i, expected in enumerate(on_one_device):
            np.testing.assert_allclose(found[f"arr_{i}"], expected, rtol=1e-3, atol=1e-6)


def test_two_processes_prepare_train_and_predict(tmp_path):
    for seed in range(2):
        pb_jax.write_cloud(tmp_path / f"tiles/{seed}.laz", village(seed))
    two_commands("prepare", tmp_path / "tiles", "--out", tmp_path / "prepared", *sets(TINY))
    training = ["train", tmp_path / "prepared", "--val", tmp_path / "prepared", "--steps", 20, "--minutes", 60]
    assert "2 × cpu" in two_commands(*training, "--out", tmp_path / "two")[0]
    (log,) = run_together([["pb_jax", *training, "--out", tmp_path / "one"]], 2, JAX_LOG_COMPILES="1")
    assert len(set(re.findall(r"Finished XLA compilation of jit\(train_steps\) in \S+", log))) == 1
    (loss, _), (same_loss, _) = records = [
        [json.loads(line) for line in (tmp_path / name / "metrics.jsonl").read_text().splitlines()[:2]]
        for name in ("one", "two")
    ]
    assert loss["loss"] == pytest.approx(same_loss["loss"], rel=1e-3)
    assert records[0][1]["val_oa"] == pytest.approx(records[1][1]["val_oa"], abs=0.5)
    messages = two_commands("predict", tmp_path / "two", tmp_path / "tiles", "--out", tmp_path / "out")
    assert [f"{rank}.laz" in text and text.count("Wrote") for rank, text in enumerate(messages)] == [1, 1]
    assert len(pb_jax.read_cloud(tmp_path / "out/1.laz")) == 6000


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="only Linux confines a process to cores")
def test_the_thread_limit_confines_every_thread():
    code = (
        "import os, numpy, pb_jax; pb_jax.limit_threads(1); import jax; jax.numpy.ones(3).sum().item();"
        "print({len(os.sched_getaffinity(int(thread))) for thread in os.listdir('/proc/self/task')})"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "{1}"
