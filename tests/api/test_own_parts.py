"""A backbone, a loss, a feature and a loop of one's own, and a model as one file."""

import json
import shutil
import sys
from dataclasses import dataclass, replace

import cloudpickle
import jax
import numpy as np
import optax
import pytest

import pb_jax
from pb_jax import InputError, PointCloud
from pb_jax.models import Backbone
from pb_jax.runs import RunFolder
from pb_jax.training.loss_log import LossLog
from pb_jax.training.losses import total_loss
from pb_jax.training.step import loss_names
from tests.api.own_parts import BRIGHT, Mine, small_features
from tests.helpers import CLASSES, ROOT, TINY_NETWORK, village

pytestmark = pytest.mark.usefixtures("quick_compile")

CLOUD, UNSEEN = village(0, 1500, 15.0), village(1, 1500, 15.0)
SMALL = {"model.levels": 2, "batch.neighbors": (4, 4), "batch.crops": 1, "data.features": "one,height,intensity"}
NAME = "tests.api.own_parts:Mine"


def train(out, **options):
    usual = {"backbone": Mine(8), "losses": {"small": small_features}, "overrides": SMALL, "steps": 80}
    return pb_jax.train(CLOUD, out, classes=CLASSES, **usual | options)


@pytest.fixture(scope="module")
def run(tmp_path_factory, quick_compile):
    return train(tmp_path_factory.mktemp("own") / "run", checkpoint_every=70)


def test_an_own_backbone_learns_and_its_extra_loss_is_logged_and_counted(run):
    assert pb_jax.evaluate(run, UNSEEN)["oa"] > 85 and run.settings.model.channels == 8
    last = list(RunFolder(run.folder).metrics.records())[-1]
    others = last["semantic_loss"] + 3 * last["boundary_loss"] + 0.3 * last["direction_loss"]
    assert last["small_loss"] > 0 and last["loss"] == pytest.approx(others + last["small_loss"], rel=1e-5)


def test_a_run_asks_for_its_backbone_and_imports_nothing(run, tmp_path, monkeypatch, command):
    monkeypatch.delitem(sys.modules, "tests.api.own_parts")
    status, _, messages = command("predict", run.folder, "a.ply", "--out", tmp_path)
    assert status == 1 and f"--backbone {NAME}" in messages and "tests.api.own_parts" not in sys.modules
    assert json.loads(command("inspect", run.folder, "--json")[1])["settings"]["model"]["backbone"] == NAME
    with pytest.raises(InputError, match="never imports code"):
        train(run.folder, backbone=None)
    with pytest.raises(InputError, match=f"backbone {NAME}, not pointnet2"):
        pb_jax.load(run.folder, backbone="pointnet2")
    assert pb_jax.load(run.folder, backbone=NAME).experiment.backbone.channels == 8


def test_resuming_needs_the_same_parts_and_ends_on_the_same_weights(run, tmp_path, capsys):
    out = shutil.copytree(run.folder, tmp_path / "run")
    shutil.rmtree(out / "checkpoints/80")
    pb_jax.load(out, backbone=Mine)
    assert "is unfinished, at step 70" in capsys.readouterr().err
    with pytest.raises(InputError, match=r"losses is \['small'\], not None"):
        train(out, losses=None)
    with pytest.raises(InputError, match=r"model\.channels is 8, not 4"):
        train(out, backbone=Mine())
    jax.tree.map(np.testing.assert_array_equal, train(out).variables, run.variables)


def test_a_loss_that_is_not_finite_names_the_usual_cause(run):
    log = LossLog(RunFolder(run.folder), run.experiment)
    log.add(range(1, 2), np.full((1, len(loss_names(run.experiment))), np.nan))
    with pytest.raises(InputError, match=r"not finite.*ops\.neighbor_max"):
        log.wait()


def test_probabilities_and_features_come_with_the_four_values(run):
    found = pb_jax.predict(run, UNSEEN, probabilities=True, features=True)
    labels, confidence, _, _ = found
    np.testing.assert_allclose(found.probabilities.sum(1), 1, atol=1e-5)
    np.testing.assert_allclose(found.probabilities.max(1), confidence, atol=1e-6)
    np.testing.assert_array_equal(run.classes.written_codes[found.probabilities.argmax(1)], labels)
    assert found.features.shape == (len(UNSEEN), 8) and found.features.std(0).min() > 0


def test_an_exported_model_is_the_run_and_damage_to_either_is_noticed(run, tmp_path):
    path = pb_jax.export(run, tmp_path / "model.pbjax")
    loaded = pb_jax.load(path, backbone=Mine())
    assert (loaded.settings, loaded.step, loaded.profile) == (run.settings, run.step, run.profile)
    jax.tree.map(np.testing.assert_array_equal, loaded.variables, run.variables)
    with pytest.raises(InputError, match="--overwrite"):
        pb_jax.export(run, path)

    arrays = dict(np.load(path))
    arrays["params/semantic_head/output/kernel"][0] = 0
    with path.open("wb") as stream:
        np.savez(stream, **arrays)
    with pytest.raises(InputError, match="checksum"):
        pb_jax.load(path, backbone=Mine())

    folder = RunFolder(shutil.copytree(run.folder, tmp_path / "run"))
    other = jax.device_get(jax.tree.map(lambda array: array * 0, run.variables))
    folder.checkpoints.save(99, {"variables": other, "optimizer": {"step": np.zeros(1)}})
    shutil.rmtree(folder.path / "checkpoints/80/variables")
    shutil.move(folder.path / "checkpoints/99/variables", folder.path / "checkpoints/80")
    shutil.rmtree(folder.path / "checkpoints/99")
    with pytest.raises(InputError, match="checksum of its variables"):
        pb_jax.load(folder.path, backbone=Mine())


def test_the_commands_take_an_exported_model(tmp_path, command):
    stored, model = ROOT / "tests/stored/0.1.0", tmp_path / "model"
    assert command("export", stored / "run", "--out", model)[0] == 0 and model.stat().st_size < 50_000
    assert command("predict", model, stored / "cloud.ply", "--out", tmp_path / "a.ply", "--probabilities")[0] == 0
    written = pb_jax.read_cloud(tmp_path / "a.ply").fields
    assert (written["label"] == np.load(stored / "expected.npz")["labels"]).mean() > 0.99
    np.testing.assert_allclose(sum(written[f"probability_{code}"] for code in (2, 6, 5)), 1, atol=1e-5)
    assert json.loads(command("inspect", model, "--json")[1])["parameters"] == 914
    assert command("report", model, "--data", stored / "cloud.ply", "--out", tmp_path / "a.csv")[0] == 0


def test_a_cloud_may_lack_only_what_the_model_was_trained_without(run):
    bare, dark = PointCloud(UNSEEN.xyz), PointCloud(UNSEEN.xyz, {"intensity": np.zeros(len(UNSEEN))})
    labels = pb_jax.predict(run, bare).labels
    np.testing.assert_array_equal(pb_jax.predict(run, dark).labels, labels)
    assert (labels == pb_jax.predict(run, UNSEEN).labels).mean() > 0.85
    with pytest.raises(InputError, match="needs intensity"):
        pb_jax.predict(replace(run, experiment=run.experiment.updated({"augment.drop": ()})), bare)


def test_the_default_model_takes_own_parts_and_retro_fpn_and_resumes_with_muon(tmp_path):
    lifted, features = [], {"bright": replace(BRIGHT, portable=True)}

    def lift(crop, rng):
        lifted.append(len(crop))
        return replace(crop, points=crop.points + rng.uniform(0, 1))

    retro = {"model.retro": True, "retro.k": 4, "retro.width": 8}
    options = {"backbone": None, "features": features, "augmentations": {"lift": lift}, "checkpoint_every": 3}
    options |= {"overrides": TINY_NETWORK | retro, "steps": 4}
    run = train(tmp_path / "run", **options)
    assert run.settings.model.raw_points and run.settings.optimizer.name == "muon" and lifted
    last = list(RunFolder(run.folder).metrics.records())[-1]
    assert last["small_loss"] > 0 and last["coarse_loss"] > 0
    levels = pb_jax.predict_levels(run, UNSEEN, votes=2)
    assert levels.shape == (2, len(UNSEEN)) and set(levels.flat) <= {2, 5, 6}

    def confidence(gain):
        cloud = PointCloud(UNSEEN.xyz, {"intensity": gain * UNSEEN.fields["intensity"]})
        return pb_jax.predict(run, cloud).confidence

    assert np.abs(confidence(2) - confidence(1)).max() > 1e-3  # the built-in feature ignores a gain
    shutil.rmtree(run.folder / "checkpoints/4")
    jax.tree.map(np.testing.assert_array_equal, train(run.folder, **options).variables, run.variables)


def test_default_batches_have_raw_points_unless_a_feature_depends_on_the_crop(capsys):
    stream = pb_jax.batches(CLOUD, classes=CLASSES, overrides=TINY_NETWORK)
    batch = next(iter(stream))
    outputs = jax.eval_shape(stream.model.apply, stream._experiment.variable_shapes(), batch)
    assert outputs.semantic.shape[:2] == batch.targets.labels.shape == batch.raw.mask.shape
    stream = pb_jax.batches(CLOUD, classes=CLASSES, features={"bright": BRIGHT}, overrides=TINY_NETWORK)
    assert next(iter(stream)).raw is None and "bright depends on the crop" in capsys.readouterr().err


def batches(cloud=CLOUD, **options):
    overrides = SMALL | {"train.steps": 150} | options.pop("overrides", {})
    return pb_jax.batches(cloud, classes=CLASSES, backbone=Mine(8), overrides=overrides, **options)


def test_weights_from_an_own_loop_can_be_scored_and_exported(tmp_path):
    stream = batches(features={"bright": BRIGHT}, overrides={"data.features": "height,bright"})
    variables, optimizer = stream.initial_variables(), optax.adam(0.02)

    @jax.jit
    def step(variables, state, batch):
        def loss(params):
            outputs, changed = stream.model.apply(variables | {"params": params}, batch, True, mutable="batch_stats")
            return total_loss(outputs, batch.targets, batch.mask).total, changed

        gradients, changed = jax.grad(loss, has_aux=True)(variables["params"])
        updates, state = optimizer.update(gradients, state)
        return changed | {"params": optax.apply_updates(variables["params"], updates)}, state

    state = optimizer.init(variables["params"])
    for batch in stream:
        variables, state = step(variables, state, batch)
    path = pb_jax.export(stream.as_run(variables), tmp_path / "model.pbjax")
    assert pb_jax.evaluate(pb_jax.load(path, backbone=Mine, features={"bright": BRIGHT}), UNSEEN)["oa"] > 85
    with pytest.raises(InputError, match="trained with bright of your own"):
        pb_jax.load(path, backbone=Mine)


def test_fields_are_found_in_any_case_with_all_their_channels_and_never_mistaken():
    extra = {"NDVI": CLOUD.xyz[:, 0], "height": CLOUD.xyz[:, 1], "embedding": np.ones((len(CLOUD), 3))}
    cloud = PointCloud(CLOUD.xyz, dict(CLOUD.fields) | extra)
    stream = batches(cloud, overrides={"data.features": "NDVI,field:height,builtin:height,embedding"})
    assert next(iter(stream)).features.shape[-1] == 6
    means = {name: mean for name, mean, _ in stream.settings.data.scaling}
    assert means == pytest.approx({"ndvi": 7.5, "height": 7.5} | {f"embedding_{n}": 1 for n in range(3)}, rel=0.05)
    with pytest.raises(InputError, match="write field:height or builtin:height"):
        batches(cloud)


def test_an_own_augmentation_acts_and_the_pipeline_can_be_sent_to_workers():
    def flatten(crop, rng):
        return replace(crop, points=crop.points * [1, 1, 0])

    stream = batches(
        augmentations={"flat": flatten},
        features={"f": pb_jax.Feature(1, lambda crop: crop.points[:, 0])},
        overrides={"data.features": "f"},
    )
    batch_at = cloudpickle.loads(cloudpickle.dumps(stream._data.feed().batch_at))
    assert np.abs(batch_at(0).levels[0].points[..., 2]).max() < 0.05
    np.testing.assert_array_equal(batch_at(0).features, next(iter(stream)).features)


def test_the_gradients_of_an_own_backbone_and_loss_are_checked(monkeypatch):
    monkeypatch.setattr("pb_jax.gradcheck.suite.cases", dict)
    changes = {"model.levels": 2, "model.streams": "", "model.retro": True, "retro.k": 2, "retro.width": 4}
    report = pb_jax.check_model(overrides=changes, backbone=Mine(), losses={"small": small_features})
    assert report.passed and "model: encoder" in report.checks


@dataclass(frozen=True)
class Clashing(Mine):
    k: int = 16


class OneLevel(Backbone):
    def encoder(self, name):
        return lambda features, levels, train: [features]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"backbone": Clashing()}, "model.k; rename it"),
        ({"backbone": OneLevel()}, "features for each level"),
        ({"backbone": dict}, "no subclass"),
        ({"overrides": {"model.width": 16}}, "no use for model.width"),
        ({"losses": {"boundary": small_features}}, "name of one of pb-jax's own"),
        ({"losses": {"each": lambda outputs, batch: outputs.semantic}}, "one number"),
        ({"features": {"bright": BRIGHT}}, "does not list it"),
    ],
)
def test_a_mistake_in_an_own_part_is_named(tmp_path, options, cause):
    with pytest.raises(InputError, match=cause):
        train(tmp_path / "run", **options)
