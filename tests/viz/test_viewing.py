"""What `view` makes of each thing that a user may have."""

import base64
import errno
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import pb_jax
from pb_jax import InputError, PointCloud

OUTPUTS = ["Confidence", "Boundary", "Direction"]


def layers(picture):
    (text,) = re.findall(r'type="application/json">(.*?)</script>', picture.content.decode())
    return {layer["title"]: layer for layer in json.loads(text)["layers"]}


def counts(layer):
    return np.bincount(list(base64.b64decode(layer["values"])), minlength=len(layer["names"])).tolist()


def only(cloud, *names, **renamed):
    return PointCloud(cloud.xyz, {new: cloud.fields[old] for new, old in ({n: n for n in names} | renamed).items()})


def test_the_fields_decide_the_layers(labelled):
    def titles(cloud, **options):
        return list(layers(pb_jax.view(cloud, **options)))

    assert titles(labelled.xyz) == titles(labelled.xyz[:1]) == ["Height"]
    assert titles(only(labelled, red="blue", green="blue", blue="blue")) == ["Height"]
    assert titles(only(labelled, "label", confidence="guess")) == ["Height", "Classes"]  # a scanner's own
    predicted = only(labelled, label="guess", confidence="label", predicted_confidence="confidence")
    assert titles(predicted) == ["Height", "Prediction", "Confidence"]
    assert titles(only(labelled, "guess", label="blue"), field="guess") == ["Height", "Prediction"]
    assert titles(only(labelled, label="guess"), truth=labelled) == ["Height", "Truth", "Prediction", "Errors"]
    assert titles(labelled, layers="Boundary, colour") == ["Boundary", "Colour"]
    assert titles(labelled, layers=["levels"]) == ["Level 2", "Level 1", "Level 0"]


def test_errors_follow_merged_and_ignored_codes(labelled, capsys):
    codes = labelled.fields["label"].copy()
    codes[:100], codes[-100:] = 3, 9
    options = {"cloud": only(labelled, label="guess"), "truth": PointCloud(labelled.xyz, {"label": codes})}
    assert counts(layers(pb_jax.view(**options, classes={"low": (2, 3), "high": 6}))["Errors"]) == [1340, 160, 100]
    assert counts(layers(pb_jax.view(**options))["Errors"]) == [1240, 360, 0]
    assert capsys.readouterr().err.count("the true codes 3, 9 are never predicted") == 1


def test_a_run_labels_the_points_drawn_as_predict_does(stored):
    run, cloud = pb_jax.load(stored / "run"), pb_jax.read_cloud(stored / "cloud.ply")
    found = layers(pb_jax.view(cloud, run=run))
    assert list(found)[-6:] == ["Truth", "Prediction", "Errors", *OUTPUTS]
    assert found["Prediction"]["names"] == [*run.classes.names, "ignored"]
    drawn = np.frombuffer(base64.b64decode(found["Prediction"]["values"]), np.uint8)
    assert (run.classes.written_codes[drawn] == np.load(stored / "expected.npz")["labels"]).mean() > 0.99

    named = layers(pb_jax.view(cloud, run=run, field="label"))
    assert "Confidence" not in named and named["Prediction"]["values"] == found["Truth"]["values"]


def test_bad_input_is_named_and_nothing_is_written(labelled, tmp_path):
    pb_jax.write_cloud(path := tmp_path / "tile.ply", labelled)
    (tmp_path / "link.html").symlink_to(path)
    (tmp_path / "folder.png").mkdir()
    cases = {
        r"out\.jpg: .*\.html or \.png": {"out": tmp_path / "out.jpg"},
        r"link\.html: already exists": {"out": tmp_path / "link.html"},
        r"folder\.png: this is a folder": {"out": tmp_path / "folder.png"},
        r"out\.html: cannot be written": {"out": path / "out.html"},
        r"tile\.ply: has no field 'gues'; .*guess": {"field": "gues"},
        r"tile\.ply: .*fractions": {"field": "confidence"},
        r"has no labels": {"truth": labelled.xyz},
        r"has 5 points, but .*tile\.ply has 1,600": {"truth": PointCloud(labelled.xyz[:5], {"label": np.ones(5)})},
        r"point 1 lies elsewhere in .*tile\.ply": {"truth": PointCloud(labelled.xyz[::-1], labelled.fields)},
        r"either a run or classes": {"run": tmp_path, "classes": {"a": 1, "b": 2}},
        r"tile\.ply: has no layer 'truth'; .*prediction": {"layers": "truth"},
        r"at least 1": {"max_points": 0},
    }
    for cause, options in cases.items():
        with pytest.raises(InputError, match=cause):
            pb_jax.view(path, **{"out": tmp_path / "out.html"} | options)
    assert len(list(tmp_path.iterdir())) == 3


def test_a_full_disk_is_named(labelled, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", full)
    with pytest.raises(InputError, match=r"out\.html: cannot be written: No space left"):
        pb_jax.view(labelled, tmp_path / "out.html")


def test_the_command_needs_no_jax_without_a_run(stored, tmp_path):
    code = "import sys; sys.modules['jax'] = None; from pb_jax.cli import main; main(sys.argv[1:])"
    arguments = ["view", stored / "cloud.ply", "--class", "meadow=2", "--class", "barn=6"]
    subprocess.run([sys.executable, "-c", code, *arguments], cwd=tmp_path, check=True)
    assert "meadow" in (tmp_path / "view.html").read_text(encoding="utf-8")


def test_the_page_says_that_a_cloud_is_unlike_the_training_data(stored):
    cloud = pb_jax.read_cloud(stored / "cloud.ply")
    assert b"is unfinished, at step 117" in pb_jax.view(cloud, run=stored / "run").content
    assert b"Warning:" not in pb_jax.view(cloud, run=pb_jax.load(stored / "run")).content  # only loading warns of that
    sparse = PointCloud(20 * cloud.xyz, cloud.fields)
    assert b"is unlike the training data" in pb_jax.view(sparse, run=stored / "run").content
