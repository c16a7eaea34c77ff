"""The files of one `predict_files` call: which are bad, which are finished, and the work on the others."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pb_jax.airborne.asprs import written_codes
from pb_jax.airborne.codes import OnlyNoise, noise_codes, without_noise
from pb_jax.errors import InputError
from pb_jax.inference.covering import CONTEXT_REACH
from pb_jax.io import ReadOptions, Source, check_writable, file_source
from pb_jax.runs import Run
from pb_jax.scenes.blocks import SURROUND_CELLS
from pb_jax.scenes.outline import Outline
from pb_jax.scenes.prepare import Context
from pb_jax.scenes.scene import BLOCK_CELLS
from pb_jax.scenes.store import scene_key
from pb_jax.surveys.context import Margins, can_use_context
from pb_jax.surveys.file_tally import FileSummary
from pb_jax.surveys.fingerprints import Fingerprint
from pb_jax.surveys.kept_codes import KeepRule
from pb_jax.surveys.keys import cached_outline, key_of, model_key
from pb_jax.surveys.outputs import Record, check_replaceable, content_id, record_of, recorded
from pb_jax.surveys.summary import SurveySummary
from pb_jax.system.parallel import ProcessGroup
from pb_jax.system.resources import cache_dir
from pb_jax.system.scratch import scratch_folder
from pb_jax.system.status import log, progress_bar, say, tracked
from pb_jax.system.wording import listed
from pb_jax.viz.logged_warnings import logged_warnings

# Writes a labelled copy: (source, its context, where to write, on_progress) -> its summary.
Labeller = Callable[[Source, Context | None, Path, Callable[[float], object]], FileSummary]


@dataclass(frozen=True)
class _File:
    path: Path
    source: Source
    key: str  # of its content, as it is read
    outline: Outline | None  # measured only if files may give each other context
    fingerprint: Fingerprint  # likewise
    warnings: list[str]  # of its check

    @property
    def work(self) -> int:
        return self.outline.points if self.outline else self.path.stat().st_size


class FolderJob:
    """Labels each file of `targets` that needs it, and goes on after one that is bad or may not be replaced."""

    def __init__(
        self,
        run: Run,
        targets: Mapping[Path, Path],
        reading: ReadOptions,
        field: str | None,
        keep: KeepRule,
        folder: Path | None,
        *,
        overwrite: bool,
    ) -> None:
        """`folder` holds all the targets and gets their summary. It is `None` if the user named one file to write."""
        self._run, self._targets, self._reading, self._field, self._overwrite = run, targets, reading, field, overwrite
        self._preparation = run.experiment.pipeline.features.preparation(labelled=False)
        self._judged, self._summary = keep.judged(run.settings), SurveySummary(folder) if folder else None
        self._failed: dict[Path, str] = {}

    def run(self, label: Labeller, options: object, *, context: bool) -> None:
        """Do the job, and raise at the end if any file failed. `options` are all else that decides `label`'s output."""
        settings = self._run.settings
        context = context and len(self._targets) > 1 and can_use_context(settings.data.features)
        files = self._checked_files(context)
        sources = [without_noise(file.source, self._judged) for file in files]
        reach = CONTEXT_REACH * settings.crop.radius
        if settings.model.raw_points:
            reach = (SURROUND_CELLS + BLOCK_CELLS * (settings.predict.margin + 1)) * settings.data.grid
        with scratch_folder(cache_dir()) as scratch:
            outlines, fingerprints = [file.outline for file in files], [file.fingerprint for file in files]
            margins = Margins(sources, outlines, self._preparation, reach, scratch, fingerprints)
            keys = self._unfinished(files, margins, key_of(model_key(self._run), self._field, options))
            margins.waiting = set(keys)
            self._label(files, keys, margins, label)
        if self._summary:
            self._summary.write({target: self._failed.get(path, "") for path, target in self._targets.items()})
        if failed := sorted(self._failed):
            count = f"{len(failed):,} of {len(self._targets):,}"
            raise InputError(f"{count} files could not be labelled: {listed(failed, 20)}")

    @contextmanager
    def _tolerating(self, path: Path) -> Iterator[None]:
        """Note a fault of this one file. Any other, such as a full disk, would meet the next file too."""
        try:
            yield
        except (InputError, FloatingPointError) as error:
            if len(self._targets) == 1 or isinstance(error, OSError):
                raise
            target = self._targets[path]
            stale = target.exists() and str(target) not in str(error)
            log.error("%s%s", error, f"\n  {target} is left from an earlier call" if stale else "")
            self._failed[path] = _without_folders(str(error), target, path)

    def _checked_files(self, context: bool) -> list[_File]:
        """Return those that can be read and written, so that most bad files are known before the long work starts."""
        files, paths, classes = {}, list(self._targets), self._judged
        # Processes start apart, and then find the others' outlines.
        start = len(paths) * ProcessGroup.rank // ProcessGroup.size
        for path in tracked("Checking", paths[start:] + paths[:start], len(paths)):
            with self._tolerating(path), logged_warnings() as warnings:
                source, codes = file_source(path, self._reading), written_codes(self._run.settings)
                outline, fingerprint = None, Fingerprint()
                check_writable(path, self._targets[path], codes, field=self._field, options=self._reading)
                key = key_of(scene_key(source, self._preparation), noise_codes(classes))
                if context:
                    with suppress(OnlyNoise):
                        outline, fingerprint = cached_outline(without_noise(source, classes), self._preparation, key)
                files[path] = _File(path, source, key, outline, fingerprint, warnings)
        return [files[path] for path in paths if path in files]

    def _unfinished(self, files: list[_File], margins: Margins, made_by: str) -> dict[int, str]:
        """Return the key of each output that this process is to write, by its file's number."""
        keys, finished = {}, 0
        # Runs of names are mostly runs of neighbours, so few files are read for margins by several processes.
        for i in np.array_split(np.arange(len(files)), ProcessGroup.size)[ProcessGroup.rank].tolist():
            key = key_of(made_by, files[i].key, [files[j].key for j in margins.neighbours[i]])
            target = self._targets[files[i].path]
            record = record_of(target)
            if record and record.key == key and (not self._summary or self._summary.has(target, key)):
                finished += 1
                continue
            with self._tolerating(files[i].path):
                if not self._overwrite:
                    check_replaceable(target)
                keys[i] = key
        if finished:
            say(f"Skipped {finished:,} file(s) already labelled from the same input, model and options")
        return keys

    def _label(self, files: list[_File], keys: Mapping[int, str], margins: Margins, label: Labeller) -> None:
        work = np.array([files[i].work for i in keys])
        edges = np.r_[0, np.cumsum(work)] / max(work.sum(), 1)  # the share of the job that is done before each file
        with progress_bar("Predicting") as show:
            for number, (i, key) in enumerate(keys.items()):
                file, target, place = files[i], self._targets[files[i].path], f"file {number + 1:,} of {len(keys):,}"

                def on_progress(done: float, span: np.ndarray = edges[number : number + 2], note: str = place) -> str:
                    return show(float(np.interp(done, [0, 1], span)), note)

                with self._tolerating(file.path), margins.context_for(i) as context:
                    with recorded(target, self._record(file.path, key), overwrite=self._overwrite) as draft:
                        with logged_warnings() as warnings:
                            part = label(file.source, context, draft, on_progress)
                        named = (_without_folders(text, draft, file.path) for text in file.warnings + warnings)
                        part.warnings = list(dict.fromkeys(named))
                        if self._summary:
                            self._summary.add(target, key, part)
                    left = f"; {place}, {on_progress(1)}" if len(keys) > 1 else ""
                    say(f"Wrote {target} ({part.points:,} points{left})")

    def _record(self, path: Path, key: str) -> Record:
        if self._field is None:
            return Record(key)
        earlier = record_of(path)  # the class field of an input that we wrote may be a prediction itself
        return Record(key, earlier.original if earlier else content_id(path))


def _without_folders(message: str, *paths: Path) -> str:
    """A summary is passed on with the survey, so it names files but not the user's folders."""
    for path in sorted(paths, key=lambda path: -len(str(path))):
        message = message.replace(str(path), path.name)
    return message
