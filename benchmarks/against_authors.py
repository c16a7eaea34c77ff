"""Times the authors' 32.78 M network beside ours, on the same real points, alternating in one run.

    python benchmarks/against_authors.py --peer CHECKOUT [--data TILES] [--json]

CHECKOUT is a clone of shenglandu/PushBoundary, and PyTorch must be installed. Both sides run on the CPU in
float32. Ours pays for its padding; theirs gets the same real points and tables without any.
"""

import json
import multiprocessing
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from pb_jax.api import inputs
from pb_jax.config import Settings, given
from pb_jax.console import say
from pb_jax.data.batch import Batch
from pb_jax.data.calibrate import calibrate
from pb_jax.data.sampling import Centres, training_batch
from pb_jax.runtime import setup_jax

ROOT = Path(__file__).resolve().parents[1]
JOBS = ("train", "forward")
Timer = Callable[[str], float]


def outdoor_batch(data: Path) -> tuple[Settings, Batch]:
    """SensatUrban's grid and spheres on LAS tiles, with 8 inputs and 13 classes as in the 32.78 M network."""
    changes = {"data.features": ("one", "z", "normal", "returns", "intensity"), "data.holdout": ()}
    classes = {str(code): code for code in range(13)}
    settings = inputs.requested_settings(ROOT / "configs" / "sensaturban_kpconv.py", classes, changes)
    with inputs.scratch_folder() as scratch:
        scenes = inputs.Inputs.of(data).scenes(settings, scratch)
        settings = calibrate(settings, scenes)
        centres = Centres(scenes, given(settings.crop.radius), settings.crop.balance)
        batches = [training_batch(centres, settings, step) for step in range(15)]
    return settings, sorted(batches, key=lambda batch: batch.levels[0].mask.sum())[7]  # of median fill


def our_timer(settings: Settings, batch: Batch) -> Timer:
    import jax

    from pb_jax.inference.voting import predict_step
    from pb_jax.models import build_model
    from pb_jax.training.step import Moment, initial_state, train_step

    state, batch, model = initial_state(settings), jax.device_put(batch), build_model(settings)

    def seconds(job: str) -> float:
        nonlocal state
        start = time.perf_counter()
        if job == "train":
            state, _ = jax.block_until_ready(train_step(state, batch, Moment.at(settings, 0, 0), settings))
        else:
            predict_step(state.variables, batch._replace(targets=None), model).block_until_ready()
        return time.perf_counter() - start

    return seconds


def _serve(*arguments: Any) -> None:
    from authors import serve  # PyTorch stays out of the parent process

    serve(*arguments)


@contextmanager
def their_timer(peer: Path, settings: Settings, batch: Batch, tuned: bool) -> Iterator[Timer]:
    from pb_jax.models.build import count_parameters

    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(
        target=_serve, args=(theirs, peer.resolve(), batch, settings.data.grid, tuned), daemon=True
    )
    process.start()
    theirs.close()
    if (parameters := ours.recv()) != count_parameters(settings):
        raise RuntimeError(f"the authors' network has {parameters:,} parameters, ours {count_parameters(settings):,}")

    def seconds(job: str) -> float:
        ours.send(job)
        return ours.recv()

    yield seconds
    ours.send(None)
    process.join()


def main(
    peer: Annotated[Path, typer.Option(exists=True, file_okay=False, help="A clone of the authors' repository.")],
    data: Annotated[Path, typer.Option(exists=True, help="Labelled LAS tiles.")] = ROOT.parent
    / "shared/data/ign/train",
    rounds: Annotated[int, typer.Option(min=1, help="Timed rounds, after one to warm up.")] = 5,
    as_json: Annotated[bool, typer.Option("--json")] = False,
) -> None:
    setup_jax()
    import jax

    jax.config.update("jax_platforms", "cpu")
    settings, batch = outdoor_batch(data)
    with ExitStack() as stack:
        timers = {
            "ours": our_timer(settings, batch),
            "authors": stack.enter_context(their_timer(peer, settings, batch, tuned=False)),
            "authors_tuned": stack.enter_context(their_timer(peer, settings, batch, tuned=True)),
        }
        times: dict[str, dict[str, list[float]]] = {side: {job: [] for job in JOBS} for side in timers}
        for number in range(rounds + 1):
            say(f"Round {number} of {rounds}")
            for job in JOBS:
                for side, seconds in timers.items():
                    times[side][job].append(seconds(job))
    best = {side: {job: round(min(own[1:]), 4) for job, own in jobs.items()} for side, jobs in times.items()}
    result: dict[str, Any] = {
        f"kpconv_{job}{side.removeprefix('authors')}": round(best[side][job] / best["ours"][job], 2)
        for side in ("authors", "authors_tuned")
        for job in JOBS
    }
    result |= {"points": int(batch.levels[0].mask.sum()), "seconds": best}
    print(json.dumps(result) if as_json else "\n".join(f"{key}: {value}" for key, value in result.items()))


if __name__ == "__main__":
    typer.run(main)
