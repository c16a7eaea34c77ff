"""Confidence is calibrated by a temperature that is fitted in validation and stored with the model."""

import json
import shutil

import numpy as np
import pytest

import pb_jax
from pb_jax.evaluation import calibration
from pb_jax.training.validation import Validation
from tests.helpers import ROOT, scene_of, village


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(ROOT / "tests/stored/0.1.0/run", tmp_path / "run")


@pytest.mark.parametrize("temperature", [0.6, 1.0, 2.5])
def test_the_fit_finds_the_temperature(temperature):
    rng = np.random.default_rng(0)
    confidence = (1 / (1 + np.exp(-rng.uniform(0, 8, 200_000)))).astype(np.float32)
    truth = (rng.random(len(confidence)) > calibration.calibrated(confidence, temperature)).astype(int)
    truth[::7] = np.resize([-1, 2], len(truth[::7]))  # ignored, and a partial label

    class Scene:
        def raw_chunks(self):
            return [{"cell": np.arange(len(truth)), "label": truth}]

    counts = calibration.outcomes(Scene(), np.zeros(len(truth), int), confidence, 2)
    assert calibration.fitted_temperature(counts) == pytest.approx(temperature, rel=0.04)
    assert calibration.fitted_temperature(counts // 10_000) == 1


@pytest.mark.parametrize("temperature", [0.25, 4.0])
def test_calibrated_probabilities_keep_their_winner_and_their_sum(temperature):
    before = np.vstack([np.random.default_rng(0).dirichlet([0.5] * 4, 999), [0, 1, 0, 0]]).astype(np.float32)
    after = calibration.calibrated_probabilities(before, temperature)
    assert (after.argmax(axis=1) == before.argmax(axis=1)).all() and after.dtype == np.float32
    np.testing.assert_allclose(after.sum(axis=1), 1, atol=1e-6)


def test_validation_gives_the_temperature_that_prediction_and_export_use(folder, tmp_path):
    plain, cloud = pb_jax.load(folder), village(0, 700, 10.0)
    before = pb_jax.predict(plain, cloud)
    cloud.fields["label"] = np.where(np.arange(700) % 2, before.labels, np.where(before.labels == 2, 6, 2))
    scores = Validation([scene_of(cloud, plain.experiment, tmp_path / "scene")], plain.experiment)(
        plain.variables, bool
    )
    assert plain.temperature == 1 and scores["val_temperature"] == 4  # right in half of all cases, however sure
    with (folder / "metrics.jsonl").open("a") as stream:
        print(json.dumps({"step": plain.step} | scores), file=stream)
    after = pb_jax.predict(pb_jax.export(folder, tmp_path / "model.pbjax"), cloud, probabilities=True)
    assert (after.labels == before.labels).all() and after.confidence.mean() < before.confidence.mean() - 0.02
    np.testing.assert_allclose(after.probabilities.max(axis=1), after.confidence, atol=1e-6)
