"""From a download to its scores and its submission. A rule stands in for the network, so nothing is compiled."""

import runpy
import sys
import zipfile
from types import SimpleNamespace

import numpy as np
import pytest

import pb_jax
from pb_jax.api import evaluating, submitting
from pb_jax.errors import InputError
from pb_jax.models.experiment import Experiment
from pb_jax.scenes.store import Prepared
from tests.helpers import ROOT, sets, village
from tests.layouts import write_scannet, write_semantickitti

SCANS = {"data.subsample": False, "data.grid": 0.05, "data.features": "one,remission"}
ROOMS = {"data.grid": 0.05, "data.features": "rgb,nx,ny,nz"}


@pytest.fixture
def prepare(tmp_path, monkeypatch):
    """Runs a data_prep script on tmp_path/download. Its run says the last class above y = 1, else the first."""

    def predicted_cells(run, scene, votes, on_progress, wanted):
        on_progress(1)
        labels = (scene.cells["point"][:, 1] + scene.origin[1] > 1) * (len(run.classes) - 1)
        return SimpleNamespace(labels=labels, boundary=None, direction=None)

    for module in (evaluating, submitting):
        monkeypatch.setattr(module, "load", lambda run, **_: run)
    monkeypatch.setattr(evaluating, "predicted_cells", predicted_cells)

    def run_script(dataset, changes, *options):
        config = tmp_path / "config.py"
        config.write_text("from pb_jax import default_config as get_config")
        arguments = [tmp_path / "download", "--out", tmp_path / "prepared", "--config", config, *sets(changes)]
        monkeypatch.setattr(sys, "argv", [dataset, *map(str, arguments), *options])
        with pytest.raises(SystemExit, match="0"):
            runpy.run_path(str(ROOT / "data_prep" / f"{dataset}.py"), run_name="__main__")
        settings = Prepared.open(tmp_path / "prepared").settings.provisional
        return SimpleNamespace(
            settings=settings, classes=settings.data.classes, step=0, experiment=Experiment(settings)
        )

    return run_script


def test_semantickitti(tmp_path, prepare, caplog):
    scans, folder = write_semantickitti(tmp_path / "download", ("00", "08", "11", "12")), tmp_path / "prepared"
    run = prepare("semantickitti", SCANS)
    assert run.settings.data.score_absent
    run.settings = run.settings.updated({"data.score_absent": False})  # the data set's rule holds all the same
    result = pb_jax.evaluate(run, folder)
    rows = np.vstack([rows for name, rows in scans.items() if name.startswith("08")])
    rows = rows[rows[:, 4] > 0]
    car, said_car = np.isin(rows[:, 4], (10, 252)), rows[:, 1] <= 1
    assert result["points"] == len(rows) and result["protocol"]["split"] == ["val"]
    assert result["miou"] == pytest.approx(100 * (car & said_car).sum() / (car | said_car).sum() / 19, abs=1e-3)
    assert pb_jax.pool([result])["miou"] == result["miou"]

    with zipfile.ZipFile(pb_jax.submit(run, folder, tmp_path / "test.zip")) as archive:
        folders = ["sequences/", *(f"sequences/{n}/{inner}" for n in (11, 12) for inner in ("", "predictions/"))]
        assert [name for name in archive.namelist() if name.endswith("/")] == folders
        assert len(archive.namelist()) == len(folders) + 4
        labels = np.frombuffer(archive.read("sequences/12/predictions/000001.label"), "<u4")
    np.testing.assert_array_equal(labels, np.where(scans["12/000001"][:, 1] > 1, 81, 10))
    assert "also needs the test sequences 13, 14" in caplog.text


def test_scannet(tmp_path, prepare):
    scans, folder = write_scannet(tmp_path / "download"), tmp_path / "prepared"
    run = prepare("scannet", ROOMS)
    result = pb_jax.evaluate(run, folder)
    assert result["points"] == np.isin(scans["scene0011_00"][:, 6], (1, 2, 5, 39)).sum()
    assert set(result["ignored"]) == {"0", "22"} and result["iou"]["bed"] is None
    with zipfile.ZipFile(pb_jax.submit(run, folder, tmp_path / "test.zip")) as archive:
        assert archive.namelist() == ["scene0707_00.txt"]
        lines = archive.read("scene0707_00.txt").decode()
    assert lines == "".join("39\n" if y > 1 else "1\n" for y in scans["scene0707_00"][:, 1])


def test_what_cannot_be_submitted_is_refused(tmp_path, prepare):
    write_semantickitti(tmp_path / "download")
    run = prepare("semantickitti", SCANS, "--class", "car=10", "--class", "moving=252")
    own = pb_jax.prepare(village(points=300), tmp_path / "own", overrides={"data.grid": 1, "data.features": "one"})
    for data, out, cause in (
        (tmp_path / "prepared", "test.tar", "end in .zip"),
        (tmp_path / "prepared", "test.zip", "'moving' has the code 252"),
        (own, "test.zip", "own: holds no named data set"),
        (village(points=300), "test.zip", "is not prepared"),
    ):
        with pytest.raises(InputError, match=cause):
            pb_jax.submit(run, data, tmp_path / out)
    assert not list(tmp_path.glob("test.*"))
    with pytest.raises(InputError, match="00/000000 is in more than one"):
        pb_jax.prepare([tmp_path / "download"] * 2, tmp_path / "twice", dataset="semantickitti")


def test_test_scans_alone_need_settings_that_they_cannot_give(tmp_path):
    write_semantickitti(tmp_path / "download", ("11",))
    with pytest.raises(InputError, match=r"download: holds no labelled clouds.*--config"):
        pb_jax.prepare(tmp_path / "download", tmp_path / "out", dataset="semantickitti")
    pb_jax.prepare(tmp_path / "download", tmp_path / "out", dataset="semantickitti", overrides=SCANS)
