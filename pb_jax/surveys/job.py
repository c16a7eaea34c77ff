"""The files of one `predict_files` call: which are bad, which are finished, and the work on the others."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pb_jax.api import inputs
from pb_jax.config import given
from pb_jax.errors import InputError
from pb_jax.inference.covering import CONTEXT_REACH
from pb_jax.io import Source, check_writable, file_source
from pb_jax.runs import Run
from pb_jax.scenes.outline import Outline
from pb_jax.scenes.prepare import Context, Preparation
from pb_jax.scenes.store import scene_key
from pb_jax.surveys.context import Margins, can_borrow
from pb_jax.surveys.receipts import Receipt, cached_outline, key_of, model_key
from pb_jax.system.parallel import ProcessGroup
from pb_jax.system.status import progress_bar, say, tracked

# Writes a labelled copy: (source, its context, where to write, on_progress) -> points.
Labeller = Callable[[Source, Context | None, Path, Callable[[float], object]], int]

_NAMED_FAILURES = 20


@dataclass(frozen=True)
class _File:
    source: Source
    target: Path
    key: str  # of its content, as it is read
    outline: Outline | None  # measured only if files may lend each other context

    @property
    def work(self) -> int:
        return self.outline.points if self.outline else self.source.files[0].stat().st_size


class FolderJob:
    def __init__(self, run: Run, targets: Mapping[Path, Path], writing: Mapping[str, Any], *, context: bool) -> None:
        """`writing` holds the keywords of `write_labelled`."""
        self._run, self._targets, self._writing = run, targets, writing
        self._preparation = Preparation.of(run.settings.data, labelled=False)
        self._context = context and len(targets) > 1 and can_borrow(given(run.settings.data.features))
        self._failed: list[Path] = []

    def run(self, label: Labeller, options: Mapping[str, Any]) -> None:
        """`options` are all else that decides what `label` writes. Raises at the end if any file was bad."""
        files, settings = self._checked_files(), self._run.settings
        made_by = key_of(model_key(self._run.variables, settings), dict(options), dict(self._writing))
        with inputs.scratch_folder() as scratch:
            reach = CONTEXT_REACH * given(settings.crop.radius)
            outlines = [file.outline for file in files if file.outline]
            margins = Margins([file.source for file in files], outlines, self._preparation, reach, scratch)
            # Runs of names, which are mostly runs of neighbours: few files then lend to several processes.
            own = np.array_split(np.arange(len(files)), ProcessGroup.size)[ProcessGroup.rank].tolist()
            keys = {i: key_of(made_by, files[i].key, [files[j].key for j in margins.lenders(i)]) for i in own}
            keys = {i: key for i, key in keys.items() if Receipt(files[i].target).key() != key}
            if finished := len(own) - len(keys):
                say(f"Skipped {finished:,} file(s) already labelled from the same input, model and options")
            margins.waiting = set(keys)
            self._label(files, keys, margins, label)
        if failed := sorted(self._failed):
            names = ", ".join(map(str, failed[:_NAMED_FAILURES])) + ", ..." * (len(failed) > _NAMED_FAILURES)
            raise InputError(f"{len(failed):,} of {len(self._targets):,} files could not be labelled: {names}")

    @contextmanager
    def _tolerating(self, path: Path) -> Iterator[None]:
        """Notes a fault of this one file. Any other, such as a full disk, would meet the next file too."""
        try:
            yield
        except (InputError, FloatingPointError) as error:
            if len(self._targets) == 1 or isinstance(error, OSError):
                raise
            say(f"error: {error}")
            if self._targets[path].exists():
                say(f"  {self._targets[path]} is left from an earlier call")
            self._failed.append(path)

    def _checked_files(self) -> list[_File]:
        """Those that can be read and written, so that most bad files are known before the long work starts."""
        files, paths, codes = {}, list(self._targets), self._run.classes.written_codes.tolist()
        # Processes start apart, and then find the others' outlines.
        start = len(paths) * ProcessGroup.rank // ProcessGroup.size
        for path in tracked("Checking", paths[start:] + paths[:start], len(paths)):
            with self._tolerating(path):
                source = file_source(path, self._writing["options"])
                check_writable(path, self._targets[path], codes, **self._writing)
                key = key_of(scene_key(source, self._preparation), self._writing["options"])
                outline = cached_outline(source, self._preparation, key) if self._context else None
                files[path] = _File(source, self._targets[path], key, outline)
        return [files[path] for path in paths if path in files]

    def _label(self, files: list[_File], keys: Mapping[int, str], margins: Margins, label: Labeller) -> None:
        work = np.array([files[i].work for i in keys])
        edges = np.r_[0, np.cumsum(work)] / max(work.sum(), 1)  # the share of the job that is done before each file
        with progress_bar("Predicting") as show:
            for number, (i, key) in enumerate(keys.items()):
                file, place = files[i], f"file {number + 1:,} of {len(keys):,}"

                def on_progress(done: float, span: np.ndarray = edges[number : number + 2], note: str = place) -> str:
                    return show(float(np.interp(done, [0, 1], span)), note)

                with self._tolerating(file.source.files[0]), margins.lent_to(i) as context:
                    with Receipt(file.target).writing(key):
                        points = label(file.source, context, file.target, on_progress)
                    left = f"; {place}, {on_progress(1)}" if len(keys) > 1 else ""
                    say(f"Wrote {file.target} ({points:,} points{left})")
