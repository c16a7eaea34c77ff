import functools
import os
import subprocess
import sys

import jax
import numpy as np
import psutil
import pytest

from pb_jax.data.centres import Centres
from pb_jax.data.sampling import training_batch
from pb_jax.system import devices
from pb_jax.system.workers import in_processes
from pb_jax.training.feed import Feed
from tests.helpers import ROOT, calibrated_village


def test_processes_feed_the_same_batches_in_order_and_then_end(tmp_path, monkeypatch):
    scene, experiment = calibrated_village(tmp_path)
    batch_at = functools.partial(training_batch, Centres([scene], experiment.settings.crop), experiment.pipeline)
    monkeypatch.setattr(devices, "data_workers", lambda: 2)
    before, batches = set(psutil.Process().children()), Feed(batch_at).starting_at(3)
    for step in range(3, 9):
        jax.tree.map(np.testing.assert_array_equal, next(batches).unpacked(), batch_at(step))
    assert len(set(psutil.Process().children()) - before) == 2
    batches.close()
    assert set(psutil.Process().children()) <= before


def test_errors_and_deaths_reach_the_caller():
    with in_processes(os._exit, 1) as call:
        with pytest.raises(TypeError):
            call("not a status")
        with pytest.raises(ChildProcessError, match="worker died"):
            call(1)


SCRIPT = """
import dataclasses, os, numpy as np
from pb_jax.system.workers import in_processes
print("started")

@dataclasses.dataclass
class Scaled:
    values: np.ndarray
    process: int

class Refused(Exception):
    pass

FACTOR = 3

def scale(values):
    if not len(values):
        raise Refused
    return Scaled(FACTOR * values, os.getpid())

with in_processes(scale, 1) as call:
    result = call(np.arange(3))
    print(type(result) is Scaled, result.values.tolist(), result.process != os.getpid())
    try:
        call(np.arange(0))
    except Refused:
        print("refused")
"""


def test_what_a_script_defines_reaches_the_workers_and_the_script_runs_once(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    output = subprocess.check_output([sys.executable, tmp_path / "script.py"], env=environment, text=True)
    assert output == "started\nTrue [0, 3, 6] True\nrefused\n"
