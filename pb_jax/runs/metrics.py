"""metrics.jsonl: one record a line, in the order of the steps."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from pb_jax.io import atomic_path
from pb_jax.runtime import Team


class Metrics:
    def __init__(self, path: Path) -> None:
        self.path = path

    def add(self, record: dict[str, Any]) -> None:
        if Team.rank == 0:
            with self.path.open("a", encoding="utf-8") as stream:
                stream.write(json.dumps(record) + "\n")

    def records(self) -> Iterator[dict[str, Any]]:
        for line in self.path.read_bytes().splitlines() if self.path.exists() else ():
            with suppress(ValueError):  # cut off by a kill or a full disk
                yield json.loads(line)

    def forget_after(self, step: int) -> None:
        """A resumed run takes those steps again."""
        kept = "".join(json.dumps(record) + "\n" for record in self.records() if record["step"] <= step)
        with atomic_path(self.path) as partial:
            partial.write_text(kept, encoding="utf-8")
