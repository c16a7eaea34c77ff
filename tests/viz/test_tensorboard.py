import struct
import sys

import pytest

from pb_jax.runs.tensorboard import TensorBoardLog


def events(path):
    event_pb2, content = pytest.importorskip("tensorboardX.proto.event_pb2"), path.read_bytes()
    while content:  # each record is its length, a checksum, the event and a checksum
        (length,) = struct.unpack_from("<Q", content)
        yield event_pb2.Event.FromString(content[12 : 12 + length])
        content = content[16 + length :]


def test_records_become_scalars_and_a_resumed_run_purges_later_steps(tmp_path):
    pytest.importorskip("tensorboardX")
    log = TensorBoardLog(tmp_path, last_step=4)
    log.write({"step": 5, "loss": 0.5})
    log.write({"step": 6, "val_miou": 70.0, "val_iou": {"ground": 90.0, "absent": None}, "val_confusion": [[1]]})
    log.close()
    found = [event for path in tmp_path.iterdir() for event in events(path)]
    scalars = [(event.step, value.tag, value.simple_value) for event in found for value in event.summary.value]
    assert scalars == [(5, "train/loss", 0.5), (6, "val/miou", 70.0), (6, "val/iou/ground", 90.0)]
    assert [event.step for event in found if event.HasField("session_log")] == [5]
    assert "tensorflow" not in sys.modules


def test_without_the_extra_nothing_is_written(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboardX", None)
    log = TensorBoardLog(tmp_path / "tensorboard", last_step=-1)
    log.write({"step": 1, "loss": 0.5})
    log.close()
    assert not list(tmp_path.iterdir())
