"""Times the authors' code beside ours, on the same points at equal width and depth, alternating in one run.

    python benchmarks/against_authors.py --peer CHECKOUT [--json]

CHECKOUT is a clone of shenglandu/PushBoundary, and PyTorch must be installed. Both sides use float32. Ours pays
for its padding; theirs gets the same real points without any. docs/performance.md explains the keys.
"""

import json
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

import typer
import workloads
from worker import worker
from workloads import Workload

from pb_jax.system.status import say


def compare(workload: Workload, peer: Path, rounds: int, platform: str = "cpu", tuned: bool = False) -> dict[str, Any]:
    """Each side's best seconds for each job, and its peak memory."""
    built = any((peer / "KPConv_Backbone/cpp_wrappers").glob("*/radius_neighbors*.so"))
    jobs = ["train", "forward"] + ["build"] * (built and workload.settings.model.backbone == "kpconv")
    with ExitStack() as stack:
        sides = {"ours": stack.enter_context(worker("ours", workload, platform))}
        for name in ["authors"] + ["authors_tuned"] * tuned:
            sides[name] = stack.enter_context(worker("authors", workload, platform, peer.resolve(), name != "authors"))
        if len(sizes := {ask("parameters") for ask in sides.values()}) > 1:
            raise RuntimeError(f"the networks differ in size: {sizes}")
        times: dict[str, dict[str, list[float]]] = {side: {job: [] for job in jobs} for side in sides}
        for _ in range(rounds + 1):  # the first compiles and warms up
            for job in jobs:
                for side, ask in sides.items():
                    times[side][job].append(ask(job))
        result: dict[str, Any] = {
            side: {job: round(min(own[1:]), 4) for job, own in times[side].items()}
            | {"peak_gb": round(ask("peak") / 1e9, 2)}
            for side, ask in sides.items()
        }
        floor = sides["ours"]("floor")
    result["floor"] = {"train": round(3 * floor, 4), "forward": round(floor, 4)}
    return result | {"points": [int(level.mask.sum()) for level in workload.batch.levels]}


def speed_ups(results: dict[str, dict[str, Any]]) -> dict[str, float]:
    """Each is the lowest over the workloads that measure it."""
    ratios: dict[str, list[float]] = {}
    for name, result in results.items():
        network = "pointnet2" if name == "pointnet2" else "kpconv"
        for side in ("authors", "authors_tuned"):
            for job, key in {
                "train": f"{network}_train",
                "forward": f"{network}_forward",
                "build": "batch_building",
            }.items():
                if job in result.get(side, ()):
                    ratios.setdefault(key + side.removeprefix("authors"), []).append(
                        result[side][job] / result["ours"][job]
                    )
    return {key: round(min(values), 2) for key, values in ratios.items()}


def main(
    peer: Annotated[Path, typer.Option(exists=True, file_okay=False, help="A clone of the authors' repository.")],
    tiles: Annotated[Path, typer.Option(help="Labelled LAS tiles for the outdoor batch.")] = workloads.REAL_TILES,
    s3dis: Annotated[Path | None, typer.Option(help="Real rooms for the indoor batches. Default: generated.")] = None,
    only: Annotated[list[str] | None, typer.Option(help="indoor, outdoor or pointnet2. Repeatable.")] = None,
    rounds: Annotated[int, typer.Option(min=1, help="Timed rounds, after one to warm up.")] = 3,
    tuned: Annotated[bool, typer.Option("--tuned", help="Also time their code with our allocator settings.")] = False,
    as_json: Annotated[bool, typer.Option("--json")] = False,
) -> None:
    makers = {
        "indoor": lambda: workloads.workload("s3dis_kpconv", workloads.rooms(s3dis)),
        "outdoor": lambda: workloads.outdoor(tiles),
        "pointnet2": lambda: workloads.workload("s3dis_pointnet2", workloads.rooms(s3dis)),
    }
    if unknown := set(only or ()) - set(makers):
        raise typer.BadParameter(f"{unknown.pop()} is not one of {', '.join(makers)}")
    results = {}
    for name in only or makers:
        say(f"Timing {name}")
        results[name] = compare(makers[name](), peer, rounds, tuned=tuned)
    report = speed_ups(results) | {"rooms": "S3DIS" if s3dis else "generated"} | results
    print(json.dumps(report) if as_json else "\n".join(f"{key}: {value}" for key, value in report.items()))


if __name__ == "__main__":
    typer.run(main)
