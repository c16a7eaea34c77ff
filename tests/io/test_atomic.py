import errno
import os
import subprocess
import sys

import pytest

from pb_jax.errors import InputError
from pb_jax.io import atomic_path, labelled_name

WRITER = """
import pathlib, sys
from pb_jax.io import atomic_path
with atomic_path(pathlib.Path(sys.argv[1])) as path:
    path.write_text("half")
    print(flush=True)
    input()
"""


def write(target):
    with atomic_path(target) as path:
        path.write_text("whole")


def test_a_leftover_is_cleared_once_its_writer_is_dead(tmp_path):
    command = [sys.executable, "-c", WRITER, tmp_path / "theirs"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        write(tmp_path / "ours")
        assert len(list(tmp_path.glob(".partial-*/*/theirs"))) == 1
        writer.kill()
    write(tmp_path / "ours")
    assert list(tmp_path.iterdir()) == [tmp_path / "ours"]


def test_another_machines_leftover_gets_a_day_and_the_users_folder_stays(tmp_path):
    for name in [".partial-00000000-fresh", ".partial-00000000-old", ".partial-results"]:
        (tmp_path / name).mkdir()
        (tmp_path / name / "a").touch()
        for path in () if "fresh" in name else (tmp_path / name / "a", tmp_path / name):
            os.utime(path, (0, 0))
    write(tmp_path / "a")
    assert {path.name for path in tmp_path.iterdir()} == {".partial-00000000-fresh", ".partial-results", "a"}


def test_a_full_disk_is_named(tmp_path):
    write(target := tmp_path / "a")
    with pytest.raises(InputError, match="a: cannot be written: No space"), atomic_path(target) as path:
        path.write_text("half")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    assert (target.read_text(), list(tmp_path.iterdir())) == ("whole", [target])


def test_running_out_of_room_keeps_the_earlier_copy(kind, make_file, random_columns, predict, tmp_path):
    resource = pytest.importorskip("resource")
    source = make_file(kind, random_columns(0, 2000))
    write(target := tmp_path / "out" / labelled_name(source))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(InputError, match="cannot be written"):
        try:
            resource.setrlimit(resource.RLIMIT_FSIZE, (5000, limits[1]))
            predict(source, target)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (target.read_text(), list(target.parent.iterdir())) == ("whole", [target])
