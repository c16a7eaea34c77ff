"""What can be told without running the notebooks, which `make notebooks` does."""

import importlib.util
import runpy
import shutil
import subprocess
import sys
from types import SimpleNamespace

import nbformat
import numpy as np
import pytest

from tests.helpers import ROOT

COLAB = ROOT / "colab"


def test_notebooks_have_the_install_cell_and_no_outputs():
    synced, paths = runpy.run_path(str(COLAB / "sync.py"))["synced"], sorted(COLAB.glob("*.ipynb"))
    assert len(paths) == 4
    for path in paths:
        assert nbformat.read(path, as_version=4) == synced(path), "run: python colab/sync.py"
        assert path.name in (COLAB / "README.md").read_text(encoding="utf-8")


def run_install_cell(monkeypatch, address, modules=(), gpu=False):
    """The commands that the cell runs where `modules` are installed."""
    lines, commands = (COLAB / "install_cell.py").read_text(encoding="utf-8").splitlines(), []
    cell = "\n".join(f"REPOSITORY = {address!r}" if line.startswith("REPOSITORY =") else line for line in lines)
    with monkeypatch.context() as patch:
        patch.setattr(importlib.util, "find_spec", lambda name: name in modules or None)
        patch.setattr(shutil, "which", lambda _: gpu)
        patch.setattr(subprocess, "run", lambda command, check: commands.append(command))
        exec(cell, {})
    return commands


@pytest.mark.parametrize(
    ("modules", "gpu", "jax"),
    [
        ([], False, []),
        ([], True, ["jax[cuda12]"]),
        (["jax_cuda12_plugin"], False, ["jax[cuda12]"]),  # Colab has the plug-in even without a GPU
        (["jax_cuda13_plugin"], True, ["jax[cuda13]"]),
        (["libtpu"], False, ["jax[tpu]"]),
    ],
)
def test_the_install_cell_keeps_numpy_and_upgrades_jax_with_its_plugin(monkeypatch, modules, gpu, jax):
    [command] = run_install_cell(monkeypatch, "file:///copy", ["numpy", *modules], gpu)
    assert command[command.index("-q") + 1 :] == [f"numpy=={np.__version__}", *jax, "pb-jax @ git+file:///copy"]


def test_the_install_cell_asks_for_a_wheel_once_if_it_has_no_address(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    assert run_install_cell(monkeypatch, "", ["pb_jax"]) == []
    with pytest.raises(RuntimeError, match="Set REPOSITORY"):
        run_install_cell(monkeypatch, "")
    wheel = tmp_path / "pb_jax-1.0-py3-none-any.whl"
    monkeypatch.setitem(sys.modules, "google.colab", SimpleNamespace())
    monkeypatch.setitem(sys.modules, "google.colab.files", SimpleNamespace(upload=lambda: wheel.touch(exist_ok=False)))
    assert [run_install_cell(monkeypatch, "")[0][-1] for _ in range(2)] == [wheel.name] * 2
    assert run_install_cell(monkeypatch, "file:///copy")[0][-1] == "pb-jax @ git+file:///copy"
