import os
import subprocess
import sys
import tempfile

import pytest

from pb_jax.system.resources import cache_dir
from tests.helpers import ROOT

KERNEL = """
from pb_jax.geometry.jit import kernel
print(kernel(lambda x: x + 1)(1))
"""


@pytest.mark.parametrize("closed", [".", "scenes"])
def test_a_read_only_cache_gives_way_to_a_temporary_one(tmp_path, monkeypatch, capsys, closed):
    def temporary_file(dir):  # permissions would not stop root
        if dir == tmp_path / closed:
            raise PermissionError(13, "Permission denied")
        return (dir / "probe").open("w")

    (tmp_path / "scenes").mkdir()
    monkeypatch.setenv("PB_JAX_CACHE", str(tmp_path))
    monkeypatch.setattr(tempfile, "TemporaryFile", temporary_file)
    assert cache_dir() == cache_dir() and cache_dir().is_dir() and not cache_dir().is_relative_to(tmp_path)
    (line,) = capsys.readouterr().err.splitlines()
    assert f"warning: cannot write to the cache folder {tmp_path / closed} " in line and "PB_JAX_CACHE" in line


@pytest.mark.parametrize("cache", ["cache", "home/cache"])
def test_kernels_run_where_neither_the_install_nor_the_home_folder_can_be_written(tmp_path, cache):
    (tmp_path / "script.py").write_text(KERNEL)
    (tmp_path / "tmp").mkdir()
    for name in ("__pycache__", "home"):  # files, so that not even root can make folders there
        (tmp_path / name).touch()
    folders = {"HOME": "home", "XDG_CACHE_HOME": "home", "PB_JAX_CACHE": cache, "TMPDIR": "tmp", "PYTHONPATH": ROOT}
    environment = os.environ | {name: str(tmp_path / path) for name, path in folders.items()} | {"NUMBA_CACHE_DIR": ""}
    assert subprocess.check_output([sys.executable, tmp_path / "script.py"], env=environment, text=True) == "2\n"
    assert any(tmp_path.glob("cache/numba/*/*.nbi")) == (cache == "cache")
    assert not list((tmp_path / "tmp").iterdir())
