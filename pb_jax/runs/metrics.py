"""metrics.jsonl: one record a line, in the order of the steps."""

import json
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from pb_jax.io import atomic_path
from pb_jax.runs.tensorboard import TensorBoardLog
from pb_jax.system.parallel import ProcessGroup


class Metrics:
    """A run's log of losses and scores."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._board: TensorBoardLog | None = None

    def add(self, record: dict[str, Any]) -> None:
        """Append a record. Only the first process writes."""
        if ProcessGroup.rank == 0:
            with self.path.open("a", encoding="utf-8") as stream:
                stream.write(json.dumps(record) + "\n")
            if self._board:
                self._board.write(record)

    def records(self) -> Iterator[dict[str, Any]]:
        """Yield the records, oldest first."""
        for line in self.path.read_bytes().splitlines() if self.path.exists() else ():
            with suppress(ValueError):  # cut off by a kill or a full disk
                yield json.loads(line)

    @contextmanager
    def continuing(self, step: int) -> Iterator[None]:
        """Forgets the steps after `step`, which a resumed run takes again, and logs to TensorBoard too."""
        kept = "".join(json.dumps(record) + "\n" for record in self.records() if record["step"] <= step)
        with atomic_path(self.path) as partial:
            partial.write_text(kept, encoding="utf-8")
        with closing(TensorBoardLog(self.path.parent / "tensorboard", step)) as self._board:
            yield
