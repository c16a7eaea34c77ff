"""Times each feature through each interface, cold and warm, on a small input and one ten times larger.

    python benchmarks/suite.py [--only PATTERN] [--json]

Every figure is a whole process. Cold means an empty pb-jax cache: no prepared scene and no compiled XLA program.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from workloads import ROOT

from pb_jax import PointCloud, write_cloud
from pb_jax.cli.printing import table
from pb_jax.datasets.synthetic import make_room
from pb_jax.io import COLOUR, LABEL
from pb_jax.system.status import say

SIZES = {"small": 1, "large": 10}  # rooms of about 140,000 points
_API = "import pb_jax as p; "
# Python's arguments. {size} is the input's folder, and `out` is removed before each run.
CASES = {
    "inspect, command": ["-m", "pb_jax", "inspect", "{size}/cloud.laz"],
    "inspect, API": ["-c", _API + "p.inspect('{size}/cloud.laz')"],
    "prepare, command": ["-m", "pb_jax", "prepare", "{size}/cloud.laz", "--out", "out"],
    "prepare, API": ["-c", _API + "p.prepare('{size}/cloud.laz', 'out')"],
    "prepare --batches 50, command": ["-m", "pb_jax", "prepare", "{size}/cloud.laz", "--out", "out", "--batches", "50"],
    "prepare, s3dis.py": [str(ROOT / "data_prep/s3dis.py"), "{size}/s3dis", "--out", "out"],
    "prepare, sensaturban.py": [str(ROOT / "data_prep/sensaturban.py"), "{size}/sensaturban", "--out", "out"],
    "train 10 steps, command": ["-m", "pb_jax", "train", "{size}/cloud.laz", "--out", "out", "--steps", "10"],
    "train 10 steps, API": ["-c", _API + "p.train('{size}/cloud.laz', 'out', steps=10)"],
    "predict, command": ["-m", "pb_jax", "predict", "run", "{size}/cloud.laz", "--out", "out/labelled.laz"],
    "predict, API": ["-c", _API + "p.predict('run', p.read_cloud('{size}/cloud.laz'))"],
    "evaluate, command": ["-m", "pb_jax", "evaluate", "run", "{size}/cloud.laz"],
    "evaluate, API": ["-c", _API + "p.evaluate('run', '{size}/cloud.laz')"],
    "view, command": ["-m", "pb_jax", "view", "{size}/cloud.laz", "--out", "out/view.html"],
    "view, API": ["-c", _API + "p.view('{size}/cloud.laz', 'out/view.png')"],
    "report, command": ["-m", "pb_jax", "report", "run", "--out", "out/report.html"],
}


def write_inputs(folder: Path, copies: int) -> None:
    """A row of copies of one generated room: as a LAZ file, as S3DIS rooms and as a SensatUrban block."""
    room = make_room(0)
    xyz = np.vstack([room.xyz + np.array([8.0 * copy, 0, 0]) for copy in range(copies)])
    cloud = PointCloud(xyz, {name: np.tile(values, copies) for name, values in room.fields.items()})
    write_cloud(folder / "cloud.laz", cloud)
    write_cloud(folder / "sensaturban/train/cambridge_block_2.ply", cloud)
    rows, first = np.column_stack([room.xyz, *(room.fields[name] for name in COLOUR)]), folder / "s3dis/Area_1/office_0"
    (first / "Annotations").mkdir(parents=True)
    for name, own in {"floor": room.fields[LABEL] == 0, "wall": room.fields[LABEL] > 0}.items():
        np.savetxt(first / f"Annotations/{name}_1.txt", rows[own], "%.3f %.3f %.3f %d %d %d")
    for copy in range(1, copies):
        with (shutil.copytree(first, first.with_name(f"office_{copy}")) / "Annotations/floor_1.txt").open(
            "a"
        ) as stream:
            stream.write(f"{copy / 100} 0 0 0 0 0\n")  # equal rooms would be prepared only once


def measure(arguments: list[str], home: Path) -> dict[str, float]:
    shutil.rmtree(home / "out", ignore_errors=True)
    environment, start = os.environ | {"PB_JAX_CACHE": str(home / "cache")}, time.perf_counter()
    with (home / "log").open("w") as log:
        process = subprocess.Popen([sys.executable, *arguments], cwd=home, env=environment, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{arguments} failed:\n{(home / 'log').read_text()}")
    return {"seconds": round(time.perf_counter() - start, 1), "peak_gb": round(usage.ru_maxrss / 1e6, 2)}


def main(
    only: Annotated[str, typer.Option(help="Run the cases whose name matches this pattern.")] = "",
    as_json: Annotated[bool, typer.Option("--json")] = False,
) -> None:
    results: dict[str, dict[str, dict[str, float]]] = {}
    with tempfile.TemporaryDirectory() as name:
        home = Path(name)
        for size, copies in SIZES.items():
            write_inputs(home / size, copies)
        measure(["-m", "pb_jax", "train", "small/cloud.laz", "--out", "run", "--steps", "10"], home)
        for case in (case for case in CASES if re.search(only, case)):
            say(case)
            results[case] = {}
            for size in SIZES:
                shutil.rmtree(home / "cache", ignore_errors=True)
                for state in ("cold", "warm"):
                    results[case][f"{size} {state}"] = measure([part.format(size=size) for part in CASES[case]], home)
    rows = [[case, *(f"{r['seconds']} s, {r['peak_gb']} GB" for r in runs.values())] for case, runs in results.items()]
    header = ["", *(f"{size} {state}" for size in SIZES for state in ("cold", "warm"))]
    print(json.dumps(results) if as_json else table([header, *rows]))


if __name__ == "__main__":
    typer.run(main)
