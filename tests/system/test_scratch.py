import os
import platform

from pb_jax.io import atomic_path
from pb_jax.system.scratch import scratch_folder


def test_another_machines_folder_stays_however_old_and_only_that_machine_clears_it(tmp_path, monkeypatch):
    with monkeypatch.context() as elsewhere:
        elsewhere.setattr(platform, "node", lambda: "elsewhere")
        with scratch_folder(tmp_path) as theirs:
            pass
    theirs.mkdir(parents=True)  # in use for a long time, under a lock that does not show here
    for path in (theirs, theirs.parent):
        os.utime(path, (0, 0))
    with scratch_folder(tmp_path) as ours, atomic_path(tmp_path / "a") as path:
        path.touch()
    assert theirs.exists() and not ours.exists()

    monkeypatch.setattr(platform, "node", lambda: "elsewhere")
    with scratch_folder(tmp_path):
        assert not theirs.exists()
