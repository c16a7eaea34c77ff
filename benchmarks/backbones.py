"""Times every backbone at its published size, with and without Retro-FPN, beside the matrix-product floor.

python benchmarks/backbones.py [--only NAME] [--points N] [--s3dis FOLDER] [--platform gpu]
"""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

import typer
import workloads
from worker import worker

CONFIGS = {
    "kpconv": "s3dis_kpconv_retro",
    "kpconv_deform": "s3dis_kpconv_deform_retro",
    "point_transformer": "s3dis_point_transformer_retro",
    "ptv2": "scannet_ptv2_retro",
    "minkunet": "s3dis_minkunet_retro",
}
# Generated rooms have no mesh, and points 3 cm apart.
_PTV2_ON_ROOMS = {"data.features": "centred_xyz,normal,signed_rgb", "data.grid": 0.04, "augment.mix": 0}
_PLAIN_FLOAT32 = {"model.precision": "float32", "model.remat": False, "data.holdout": None}


def _workload(name: str, points: int, retro: bool, s3dis: Path | None) -> workloads.Workload:
    changes = _PLAIN_FLOAT32 | (_PTV2_ON_ROOMS if name == "ptv2" else {}) | {"model.retro": retro}
    size = min(points // 2, 8000)
    changes |= {"crop.max_points": size, "batch.crops": points / size}
    return workloads.workload(CONFIGS[name], workloads.rooms(s3dis)[:2], changes, candidates=3)


def main(
    only: Annotated[list[str] | None, typer.Option(help=f"Of {', '.join(CONFIGS)}. Repeatable.")] = None,
    points: Annotated[int, typer.Option(min=1000, help="About this many in a batch.")] = 16_000,
    s3dis: Annotated[Path | None, typer.Option(help="Real rooms. Default: generated.")] = None,
    platform: Annotated[str, typer.Option(help="gpu or cpu.")] = "cpu",
    rounds: Annotated[int, typer.Option(min=1)] = 4,
) -> None:
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    cases = [(name, retro) for name in only or CONFIGS for retro in (False, True) if name == "kpconv" or not retro]
    with ExitStack() as stack, ThreadPoolExecutor(os.cpu_count()) as pool:

        def warmed(case: tuple[str, bool]) -> tuple[workloads.Workload, Any]:
            load = _workload(case[0], points, case[1], s3dis)
            ask = stack.enter_context(worker("ours", load, platform))
            ask("train")
            return load, ask

        # All compile at once, and are then measured in turn.
        for (name, retro), (load, ask) in zip(cases, list(pool.map(warmed, cases)), strict=True):
            step, floor = min(ask("train") for _ in range(rounds)), 3 * ask("floor")
            result = {"points": int(load.batch.levels[0].mask.sum()), "step_ms": round(1e3 * step, 1)}
            result |= {"floor_ms": round(1e3 * floor, 1), "peak_gb": round(ask("peak") / 1e9, 2)}
            print(json.dumps({name + "+retro" * retro: result}), flush=True)


if __name__ == "__main__":
    typer.run(main)
