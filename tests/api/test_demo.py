import importlib

from matplotlib.image import imread

from tests.helpers import TINY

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
