"""Train, evaluate and predict as a user would, on one small run of the default model."""

import json
import os
import signal
import subprocess
import sys

import jax
import laspy
import numpy as np
import pytest
from filelock import FileLock

import pb_jax
from pb_jax import InputError, PointCloud
from pb_jax.data.augment import map_directions, view_matrix
from pb_jax.training import loop
from pb_jax.training.dispatch import run_steps
from tests.api.job import STEPS, changed, labels_in, train
from tests.helpers import CLASSES, TINY, sets, village


def test_a_run_compiles_each_step_once(home):
    compiled = (home / "compiled").read_text()
    assert compiled.count("train_steps") == compiled.count("first_pass") == compiled.count("second_pass") == 1


def test_evaluate_agrees_with_validation_and_with_the_written_labels(home, command, tmp_path):
    status, output, messages = command("evaluate", home / "run", home / "val.laz", "--json")
    scores = json.loads(output)
    assert status == 0 and scores["miou"] > 85 and list(scores["iou"]) == list(CLASSES) and "code 9" in messages
    records = [json.loads(line) for line in (home / "run/metrics.jsonl").read_text().splitlines()]
    assert records[-1]["val_miou"] == scores["miou"] and records[-1]["step"] == STEPS
    assert {"semantic_loss", "boundary_loss", "direction_loss"} < set(records[0])

    assert command("predict", home / "run", home / "val.laz", "--out", tmp_path / "out.laz", "--extras")[0] == 0
    before, after = laspy.read(home / "val.laz"), laspy.read(tmp_path / "out.laz")
    truth, written = np.array(before.classification), np.array(after.classification)
    np.testing.assert_array_equal(before.xyz, after.xyz)
    assert set(written[truth != 9]) == {2, 5, 6} and set(written[truth == 9]) == {9}
    assert 100 * (written == np.where(truth == 3, 5, truth))[truth != 9].mean() == pytest.approx(scores["oa"], abs=1e-3)
    np.testing.assert_array_equal(after.confidence, pb_jax.predict(home / "run", home / "val.laz").confidence)
    assert 0 <= after.boundary.min() < after.boundary.max() <= 1
    np.testing.assert_allclose(np.linalg.norm([after[f"direction_{a}"] for a in "xyz"], axis=0), 1, atol=1e-4)
    voted = json.loads(command("evaluate", home / "run", home / "val.laz", "--votes", 2, "--json")[1])
    assert voted["protocol"]["votes"] == 2 and scores["protocol"]["votes"] == 1
    assert "mIoU@boundary" in command("evaluate", home / "run", home / "val.laz")[1]


def test_a_run_is_drawn_reported_and_exported(home, command, tmp_path):
    assert command("export", home / "run", "--out", tmp_path / "model")[0] == 0
    found, expected = (pb_jax.predict(one, home / "val.laz") for one in (tmp_path / "model", home / "run"))
    jax.tree.map(np.testing.assert_array_equal, found, expected)
    assert command("view", home / "val.laz", "--run", home / "run", "--out", tmp_path / "view.html")[0] == 0
    assert "<button>Direction</button>" in (tmp_path / "view.html").read_text(encoding="utf-8")
    assert command("report", home / "run", "--data", home / "val.laz", "--out", tmp_path / "scores.csv")[0] == 0
    assert f"{pb_jax.evaluate(home / 'run', home / 'val.laz')['miou']:.1f}" in (tmp_path / "scores.csv").read_text()


def test_results_of_different_clouds_in_memory_are_pooled(home):
    run = pb_jax.load(home / "run")
    first, second = (pb_jax.evaluate(run, village(seed, 700, 10.0)) for seed in (1, 2))
    assert pb_jax.pool([first, second])["confusion"] == np.add(first["confusion"], second["confusion"]).tolist()
    with pytest.raises(InputError, match="more than one"):
        pb_jax.pool([first, pb_jax.evaluate(run, village(1, 700, 10.0))])


def test_votes_are_averaged_as_probabilities_or_as_logits(home):
    cloud, run = village(7), changed(pb_jax.load(home / "run"), {"predict.views": ((0, 1), (90, 1))})
    first, mean = (pb_jax.predict(run, cloud, votes=votes, probabilities=True, features=True) for votes in (1, 2))
    assert mean.features.shape == first.features.shape == (len(cloud), 32)
    turned = PointCloud(cloud.xyz @ view_matrix(90, 1).T, cloud.fields)
    second = pb_jax.predict(run, turned).direction @ view_matrix(90, 1)
    expected = map_directions(first.direction + second, np.eye(3))
    assert np.median((mean.direction * expected).sum(axis=1)) > 0.99
    product = first.probabilities * np.maximum(2 * mean.probabilities - first.probabilities, 0)
    found = pb_jax.predict(changed(run, {"predict.average": "logits"}), cloud, votes=2, probabilities=True)
    np.testing.assert_allclose(found.probabilities, product**0.5 / (product**0.5).sum(1, keepdims=True), atol=2e-3)


def test_a_new_field_and_kept_codes(home, tmp_path, command):
    truth, predicted = labels_in(home / "val.laz"), pb_jax.predict(home / "run", home / "val.laz").labels
    line = "predict", home / "run", home / "val.laz", "--out", tmp_path / "out.laz"
    assert command(*line, "--field", "guess")[0] == 0
    np.testing.assert_array_equal(laspy.read(tmp_path / "out.laz").guess, predicted)
    np.testing.assert_array_equal(labels_in(tmp_path / "out.laz"), truth)
    assert command(*line, "--keep-codes", "9,3")[0] == 0
    np.testing.assert_array_equal(labels_in(tmp_path / "out.laz"), np.where(np.isin(truth, [9, 3]), truth, predicted))


def test_columns_reach_every_reader_and_never_meet_a_stale_scene(home, tmp_path, command):
    cloud, path = village(2), tmp_path / "cloud.txt"
    label = cloud.fields["label"]
    np.savetxt(path, np.column_stack([label, cloud.fields["intensity"], cloud.xyz, 0 * label + 6]), "%g")
    columns = "--columns", "label,intensity,x,y,z,other"
    assert json.loads(command("inspect", path, "--json", *columns)[1])["classes"]["9"] == (label == 9).sum()
    assert json.loads(command("evaluate", home / "run", path, "--json", *columns)[1])["oa"] > 90
    swapped = "--columns", "other,intensity,x,y,z,label"
    assert json.loads(command("evaluate", home / "run", path, "--json", *swapped)[1])["oa"] < 30
    assert command("prepare", path, "--out", tmp_path / "prepared", *columns)[0] == 0
    assert command("predict", home / "run", path, "--out", tmp_path / "out.laz", *columns)[0] == 0
    expected = pb_jax.predict(home / "run", path, columns=columns[1].split(",")).labels
    np.testing.assert_array_equal(labels_in(tmp_path / "out.laz"), expected)


def test_train_hands_on_its_options(home, command, monkeypatch):
    calls = []
    monkeypatch.setattr(pb_jax, "train", lambda data, out, **options: calls.append(options), raising=False)
    command("train", home / "train", "--out", "unused", "--backbone", "pointnet2", "--init-from", home / "run")
    assert calls[0]["backbone"] == "pointnet2" and calls[0]["init_from"] == home / "run"


def test_only_unlike_data_draw_a_warning(home, capsys):
    cloud, run = village(7, 1500, 15.0), pb_jax.load(home / "run")
    pb_jax.predict(run, cloud)
    assert "unlike" not in capsys.readouterr().err
    pb_jax.predict(run, PointCloud(cloud.xyz * 10, cloud.fields))  # sparser than even the thinned crops
    assert "unlike the training data" in capsys.readouterr().err


def test_an_interrupted_run_resumes_to_the_same_weights(home, tmp_path, monkeypatch):
    def interrupted(state, batches, moments, *rest):
        if moments[0].step == 57:
            os.kill(os.getpid(), signal.SIGINT)
        return run_steps(state, batches, moments, *rest)

    monkeypatch.setattr(loop, "run_steps", interrupted)
    with pytest.raises(KeyboardInterrupt):
        train(home, tmp_path / "run")
    assert pb_jax.load(tmp_path / "run").step == 58
    jax.tree.map(
        np.testing.assert_array_equal, train(home, tmp_path / "run").variables, pb_jax.load(home / "run").variables
    )


def test_a_non_finite_loss_stops_the_run_and_keeps_the_last_checkpoint(home, tmp_path, monkeypatch):
    def spoilt(state, batches, moments, *rest):
        moments = [one._replace(learning_rate=np.float32("nan")) if one.step == 50 else one for one in moments]
        return run_steps(state, batches, moments, *rest)

    monkeypatch.setattr(loop, "run_steps", spoilt)
    with pytest.raises(InputError, match="not finite") as error:
        train(home, tmp_path / "run")
    assert "neighbor_max" not in str(error.value)  # which is advice for a backbone of one's own
    assert pb_jax.load(tmp_path / "run").step == 40


def test_a_run_folder_is_never_overwritten(home):
    with pytest.raises(InputError, match=r"train\.seed is 0, not 1"):
        train(home, home / "run", seed=1)
    with pytest.raises(InputError, match="not a run folder"):
        train(home, home / "train")
    with FileLock(home / "run/.lock"), pytest.raises(InputError, match="another process"):
        train(home, home / "run")
    assert train(home, home / "run").step == STEPS


def test_codes_become_classes_and_validation_files_stay_out_of_training(home, tmp_path, command):
    data = [home / "train", home / "val.laz", "--val", home / "val.laz"]
    status, _, messages = command("train", *data, "--out", tmp_path / "run", "--minutes", 0.01, *sets(TINY))
    assert status == 0 and "Device: cpu" in messages and "Training data: 2 cloud(s)" in messages
    assert "too few steps" in messages
    found = json.loads(command("inspect", tmp_path / "run", "--json")[1])
    assert found["settings"]["data"]["classes"] == ["2=2", "3=3", "5=5", "6=6", "9=9"]
    params = pb_jax.load(tmp_path / "run").variables["params"]
    assert found["parameters"] == sum(leaf.size for leaf in jax.tree.leaves(params))


def test_inspect_describes_a_cloud(home, command):
    found = json.loads(command("inspect", home / "val.laz", "--json")[1])
    assert found["points"] == sum(found["classes"].values()) == 6000 and "intensity" in found["fields"]
    assert found["proposed"]["data.grid"] > found["spacing"] > 0.3
    assert "points: 6000" in command("inspect", home / "val.laz")[1]


def test_help_does_not_import_jax():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "pb_jax", "--help"], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0 and "predict" in done.stdout and "typer" in imported
    assert not imported & {"jax", "numba"}
