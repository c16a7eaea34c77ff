"""`submit`: the file that a data set's test server takes."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from pb_jax.api.evaluating import predicted_scenes
from pb_jax.api.inputs import Data, Inputs, PathLike
from pb_jax.api.loading import load
from pb_jax.config.classes import ClassTable
from pb_jax.datasets import DATASETS
from pb_jax.datasets.submission import Submission
from pb_jax.errors import InputError
from pb_jax.runs import Run
from pb_jax.scenes.scene import Scene
from pb_jax.scenes.store import UNLABELLED_GROUP, Prepared
from pb_jax.surveys.outputs import Record, check_replaceable, recorded
from pb_jax.system import mapped
from pb_jax.system.status import say

_SUBMISSIONS = {name: module.SUBMISSION for name, module in DATASETS.items() if hasattr(module, "SUBMISSION")}


def submit(run: Run | PathLike, data: Data, out: PathLike, *, votes: int = 1, overwrite: bool = False) -> Path:
    """Write the zip file that a benchmark's test server takes.

    Args:
        run: A trained model, or its folder.
        data: Prepared folders of ScanNet, SemanticKITTI or SensatUrban, with the test clouds.
        out: The .zip file to write.
        votes: The number of passes over each cloud. Those after the first are augmented.
        overwrite: Replace `out` even if it is not an earlier submission.

    Returns:
        The path of the zip file.

    Example:
        >>> pb_jax.submit("runs/scannet", "data/scannet", "scannet.zip")
    """
    target, found = Path(out), Inputs.of(data)
    if target.suffix != ".zip":
        raise InputError(f"{out}: a submission's name must end in .zip")
    if not overwrite:
        check_replaceable(target)
    if found.sources:
        raise InputError(f"{found.sources[0].name}: is not prepared; name a folder made by a script in data_prep/")
    submission, scenes = _test_set(found.prepared)
    run = load(run)
    for prepared in found.prepared:
        prepared.check_serves(run.settings)
    _check_classes(found.prepared[0].folder, run.classes, submission)
    for scene in scenes:
        run.experiment.pipeline.features.check(scene, run.settings)
    submission.warn_if_incomplete(target, [scene.name for scene in scenes])

    def chunks(scene: Scene, labels: np.ndarray) -> Iterator[np.ndarray]:
        return (run.classes.written_codes[mapped.gather(labels, raw["cell"])] for raw in scene.raw_chunks())

    predicted = predicted_scenes(run, scenes, votes)
    with recorded(target, Record(), overwrite=overwrite) as draft:
        submission.write(draft, ((scene.name, chunks(scene, cells.labels)) for scene, cells in predicted))
    say(f"Wrote {out}")
    return target


def _test_set(folders: Sequence[Prepared]) -> tuple[Submission, list[Scene]]:
    first = folders[0]
    for prepared in folders:
        if prepared.dataset not in _SUBMISSIONS:
            raise InputError(
                f"{prepared.folder}: holds {prepared.dataset or 'no named data set'}, "
                f"but only {', '.join(_SUBMISSIONS)} take submissions"
            )
        if prepared.dataset != first.dataset:
            raise InputError(f"{prepared.folder}: holds {prepared.dataset}, but {first.folder} holds {first.dataset}")
    scenes = [scene for prepared in folders for scene in prepared.scenes if scene.group == UNLABELLED_GROUP]
    if not scenes:
        raise InputError(f"{first.folder}: holds no test clouds; download those, and prepare it again")
    return _SUBMISSIONS[str(first.dataset)], scenes


def _check_classes(folder: Path, classes: ClassTable, submission: Submission) -> None:
    """Refuse foreign codes now, because a rare class might first be predicted after hours."""
    for name, code in zip(classes.names, classes.written_codes.tolist(), strict=True):
        if code not in submission.codes:
            raise InputError(f"{folder}: its class {name!r} has the code {code}, which the benchmark does not take")
