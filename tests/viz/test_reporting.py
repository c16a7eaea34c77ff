import json
import shutil

import pytest

import pb_jax
from pb_jax import InputError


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
