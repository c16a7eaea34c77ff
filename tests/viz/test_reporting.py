import csv
import io
import json
import shutil

import numpy as np
import pytest
from matplotlib.axes import Axes

import pb_jax
from pb_jax import InputError
from pb_jax.api import reporting
from pb_jax.system.status import log


@pytest.fixture
def table(tmp_path):
    def table(runs, **options):
        content = pb_jax.report(runs, tmp_path / "scores.csv", **options).content
        return list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"), newline="")))

    return table


def spy_on(monkeypatch, method):
    calls, original = [], getattr(Axes, method)

    def spy(axes, *arguments, **options):
        calls.append(arguments)
        return original(axes, *arguments, **options)

    monkeypatch.setattr(Axes, method, spy)
    return calls


def test_named_data_give_every_chart_and_the_scores_of_evaluate(command, stored, tmp_path, texts):
    status, _, _ = command("report", stored / "run", "--data", stored / "cloud.ply", "--out", tmp_path / "r.png")
    scores = pb_jax.evaluate(stored / "run", stored / "cloud.ply")
    numbers = [scores["miou"], scores["boundary"]["b_iou"], *scores["iou"].values()]
    titles = {"Training loss", "IoU of each class, %", "Confusion, in % of each true class", "Boundaries"}
    assert status == 0 and titles | {f"{number:.1f}" for number in numbers} <= set(texts)


def test_runs_stand_side_by_side_with_what_they_last_logged(stored, tmp_path):
    other = shutil.copytree(stored / "run", tmp_path / "run")
    with (other / "metrics.jsonl").open("a") as log:
        log.writelines(json.dumps({"step": step, "val_miou": step / 10}) + "\n" for step in (200, 432))
    page = pb_jax.report([stored / "run", other]).content.decode()
    assert f"<th>{stored / 'run'}</th><th>{other}</th>" in page
    assert "<td>mIoU</td><td>–</td><td>43.2</td>" in page
    assert "validation at step 432" in page and "logged no validation" in page and "--data" in page


def test_bad_runs_are_named(stored, tmp_path):
    empty = shutil.copytree(stored / "run", tmp_path / "empty")
    (empty / "metrics.jsonl").write_text("")
    for runs, cause in (([], "no runs"), (empty, "empty: has logged nothing"), (tmp_path / "no", "no: not a run")):
        with pytest.raises(InputError, match=cause):
            pb_jax.report(runs)


def test_seeds_are_shown_as_mean_and_deviation_with_each_runs_own_scores(make_run, table, texts, monkeypatch):
    def curve(steps, offset):
        return [{"step": step, "loss": step + offset} for step in steps] + [{"step": 120, "val_miou": 60 + offset}]

    idle = {"train.log_every": 7, "train.checkpoint_every": 9, "train.validations": 2, "model.remat": True}
    runs = [
        make_run("guided-0", 0, log=curve((20, 120), 0)),
        make_run("wide", 1, 70, {"model.width": 64}),
        make_run("guided-1", 1, settings=idle, log=curve((10, 50, 120), 2)),
        make_run("guided-2", 2, log=curve((20, 120), 4), stated=[]),
    ]
    bands = spy_on(monkeypatch, "fill_between")
    page = pb_jax.report(runs).content.decode()
    assert (
        "<th>guided-* (3 seeds)</th><th>wide</th>" in page and "<td>mIoU</td><td>62.0 ± 2.0</td><td>70.0</td>" in page
    )
    assert "<td>mIoU</td><td>60.0</td><td>62.0</td><td>64.0</td><td>70.0</td>" in page and "62.0 ± 2.0" in texts
    np.testing.assert_allclose(bands[0], [(20, 50, 120), (20, 50, 120), (24, 54, 124)])
    assert [(row["run"], row["seed"], float(row["mIoU"])) for row in table(runs)] == [
        *(("guided-0", "0", 60), ("guided-1", "1", 62), ("guided-2", "2", 64)),
        *(("mean", "", 62), ("deviation", "", 2), ("wide", "1", 70)),
    ]


@pytest.mark.parametrize(
    "difference",
    [
        {"seed": 0},
        {"scenes": ["0" * 32]},
        {"origin": {"given": "base", "resolved": "/base", "step": 5, "settings": {}}},
        {"settings": {"optimizer.learning_rate": 0.5}},
        {"settings": {"data.score_absent": True}},
        {"settings": {"train.validation_crops": 3}},
        {"log": [{"step": 60, "val_miou": 20}]},
    ],
    ids=str,
)
def test_a_copy_an_unfinished_run_and_one_that_differs_otherwise_stay_apart(make_run, table, difference):
    runs = [make_run("a"), make_run("b", **{"seed": 1} | difference)]
    assert [row["group"] for row in table(runs)] == ["a", "b"]


def test_runs_that_used_up_their_minutes_are_grouped_whatever_their_steps(make_run, table):
    ends = {"x": (90, 59), "y": (100, 58), "z": (30, 20)}
    runs = [
        make_run(name, step, settings={"train.minutes": 1}, log=[{"step": step, "seconds": seconds, "val_miou": 1}])
        for name, (step, seconds) in ends.items()
    ]
    assert [row["group"] for row in table(runs)] == ["x, y (2 seeds)"] * 4 + ["z"]


def test_the_users_names_stay_text_in_a_spreadsheet(make_run, table, tmp_path):
    changed, kept = ["=1+1", "+a", "-a", "@a", " =a", "\t=a", "007", "1e5", "3-4", "TRUE"], ['a,"b";=c', "forêt", "3d"]
    log = [{"step": 120, "val_miou": 1, "val_iou": {"=a": 12.5, "b": None}}]
    settings = {"data.classes": ["=a=2", "b=6", "c=5"]}
    rows = table([make_run(name, settings=settings, log=log) for name in changed + kept])
    assert [row["run"] for row in rows] == [row["group"] for row in rows] == [f"'{name}" for name in changed] + kept
    assert (rows[0]["IoU =a"], rows[0]["IoU b"]) == ("12.5", "")
    assert (tmp_path / "scores.csv").read_bytes().startswith(b"\xef\xbb\xbf")  # or Excel garbles "forêt"


def test_errors_and_warnings_name_their_run(make_run, stored, monkeypatch):
    def warning_first(run, *arguments, **options):
        log.warning("the cloud is odd")
        return pb_jax.evaluate(run, *arguments, **options)

    monkeypatch.setattr(reporting, "evaluate", warning_first)
    assert "run: the cloud is odd" in pb_jax.report(stored / "run", data=stored / "cloud.ply").content.decode()
    with pytest.raises(InputError, match=r"cannot score the run run: .*array 0: has no labels"):
        pb_jax.report([stored / "run", make_run("other")], data=np.random.default_rng(0).random((50, 3)))
