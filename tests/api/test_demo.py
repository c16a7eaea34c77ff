import importlib

import pytest
from matplotlib.image import imread

from pb_jax import read_cloud, write_cloud
from pb_jax.datasets.samples import SampleTiles
from tests.helpers import CLASSES, TINY, village

demo = importlib.import_module("pb_jax.api.demo")


def test_the_demo_draws_a_picture_and_marks_its_scores(command, tmp_path, monkeypatch):
    monkeypatch.setattr(demo, "_SETTINGS", demo._SETTINGS | TINY | {"train.steps": 5})
    monkeypatch.setattr(demo, "_TRAINING_ROOMS", 2)
    for _ in range(2):  # the second replaces the first
        status, output, _ = command("demo", "--out", tmp_path)
        assert status == 0 and "SYNTHETIC" in output and "mIoU" in output
    assert imread(tmp_path / "demo.png").std() > 0.1
    assert "<button>Errors</button>" in (tmp_path / "demo.html").read_text(encoding="utf-8")


def test_the_demo_spares_a_run_that_is_not_its_own(command, tmp_path):
    (tmp_path / "run").mkdir()
    status, _, messages = command("demo", "--out", tmp_path)
    assert status == 1 and "not from an earlier demo" in messages and (tmp_path / "run").exists()


@pytest.mark.parametrize("name", ["room.ply", "labelled.laz", "run/mine.laz"])
def test_the_demo_spares_what_was_changed_or_added(command, tmp_path, name):
    with demo._emptied(tmp_path):
        (tmp_path / "run").mkdir()
        (tmp_path / "room.ply").write_text("generated")
    (tmp_path / name).write_text("mine")
    status, _, messages = command("demo", "--out", tmp_path)
    assert status == 1 and f"{name}: was changed" in messages and (tmp_path / name).read_text() == "mine"


def test_the_real_demo_labels_a_sample_tile_and_credits_it(command, tmp_path, monkeypatch):
    paths, out = [tmp_path / f"tile{seed}.laz" for seed in range(2)], tmp_path / "demo"
    for seed, path in enumerate(paths):
        write_cloud(path, village(seed))
    monkeypatch.setattr(demo, "sample_tiles", lambda: SampleTiles(paths[:1], paths[1:], CLASSES, "A surveyor", False))
    monkeypatch.setattr(demo, "_REAL_SETTINGS", demo._REAL_SETTINGS | TINY | {"train.steps": 5})
    status, output, _ = command("demo", "--real", "--out", out)
    assert status == 0 and "SYNTHETIC" not in output and "mIoU" in output
    assert (read_cloud(out / "labelled.laz").xyz == read_cloud(paths[1]).xyz).all()
    page = (out / "demo.html").read_text(encoding="utf-8")
    assert "A surveyor" in page and "<button>Errors</button>" in page


def test_a_missing_sample_spares_the_earlier_demo(command, tmp_path, monkeypatch):
    for name in (demo._MARK, "demo.png"):
        (tmp_path / name).touch()
    monkeypatch.setenv("PB_JAX_SAMPLES", str(tmp_path / "absent"))
    status, _, messages = command("demo", "--real", "--out", tmp_path)
    assert status == 1 and "not a folder" in messages and (tmp_path / "demo.png").exists()
