"""A copy of a run's log for TensorBoard, if the `tensorboard` extra is installed. It needs no TensorFlow."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any


class TensorBoardLog:
    """Writes records as TensorBoard events, or does nothing if the extra is not installed."""

    def __init__(self, folder: Path, last_step: int) -> None:
        """TensorBoard forgets what earlier writers logged after `last_step`, as a resumed run does."""
        try:
            from tensorboardX import SummaryWriter
        except ImportError:
            self._writer = None
        else:
            # Files are named by the second, so the step keeps a quick restart from overwriting the last one.
            suffix = f".{last_step + 1:09d}"
            self._writer = SummaryWriter(str(folder.resolve()), purge_step=last_step + 1, filename_suffix=suffix)

    def write(self, record: Mapping[str, Any]) -> None:
        """Log the numbers of one record of metrics.jsonl: `val_iou: {ground: 9}` becomes `val/iou/ground`."""
        if self._writer is None:
            return
        for key, value in record.items():
            tag = f"val/{key.removeprefix('val_')}" if key.startswith("val_") else f"train/{key}"
            parts = {f"{tag}/{name}": v for name, v in value.items()} if isinstance(value, Mapping) else {tag: value}
            for name, number in parts.items():
                if key != "step" and isinstance(number, int | float):
                    self._writer.add_scalar(name, number, record["step"])
        self._writer.flush()

    def close(self) -> None:
        """Flush and close the event file."""
        if self._writer is not None:
            self._writer.close()
