"""Kills, signals, a full disk and fine-tuning. A stand-in for the step spares these tests its compilation."""

import errno
import functools
import itertools
import os
import shutil
import signal
from contextlib import suppress
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict

import pb_jax
from pb_jax import InputError
from pb_jax.api.planning import run_plan
from pb_jax.config import defaults
from pb_jax.models.experiment import NO_CUSTOM, Experiment
from pb_jax.runs import RunFolder, checkpoints
from pb_jax.runs.metrics import Metrics
from pb_jax.training import loop, validation
from pb_jax.training.step import loss_names
from pb_jax.training.transfer import inherited_settings, transferred_variables
from tests.helpers import CLASSES, ROOT, TINY, calibrated_village, village

STEPS = 5
CLOUD = village(points=600, side=10.0)
SMALL = TINY | {"model.width": 4, "train.validations": 1}


def step(state, parcels, moments, experiment, turn):
    """Like the real one, it depends on all of the state, on the batch and on the moment."""
    batch, moment = parcels[0]._replace(buffers=jax.device_get(parcels[0].buffers)).unpacked(), moments[0]
    push = np.asarray(batch.levels[0].points).std() * moment.learning_rate + moment.norm_rate + moment.step
    state = jax.tree.map(lambda array: (0.9 * array + push).astype(array.dtype), jax.device_get(state))
    return state, np.full((1, len(loss_names(experiment))), push)


def all_first_class(scene, *_, on_progress, **__):
    on_progress(1.0)
    return SimpleNamespace(labels=np.zeros(len(scene), np.int16), confidence=np.ones(len(scene), np.float32))


def train(out, **options):
    return pb_jax.train(CLOUD, out, **{"classes": CLASSES, "overrides": SMALL, "steps": STEPS} | options)


def assert_same(ours, theirs):
    jax.tree.map(np.testing.assert_array_equal, ours, theirs)


def names_in(folder):
    return sorted(path.name for path in folder.iterdir() if path.name != ".lock")


@pytest.fixture(scope="module", autouse=True)
def stand_ins():
    first_state = functools.cache(loop.initial_state)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(loop, "run_steps", step)
        patch.setattr(loop, "initial_state", first_state)
        patch.setattr(Experiment, "count_parameters", lambda experiment: 0)
        patch.setattr(validation, "predict_scene", all_first_class)
        yield


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory, stand_ins):
    """A run, and copies of its folder as a kill before each renaming or deletion would leave it."""
    home, numbers = tmp_path_factory.mktemp("kills"), itertools.count()

    def after_a_copy(operation, every):
        calls = itertools.count()

        def patched(*arguments, **options):
            if next(calls) % every == 0 and (home / "run").exists():
                with suppress(shutil.Error):  # other threads are writing
                    shutil.copytree(home / "run", home / f"killed/{next(numbers):03}")
            return operation(*arguments, **options)

        return patched

    with pytest.MonkeyPatch.context() as patch:
        for name, every in {"rename": 1, "replace": 1, "unlink": 16}.items():
            patch.setattr(os, name, after_a_copy(getattr(os, name), every))
        run = train(home / "run", checkpoint_every=1)
    return run, sorted((home / "killed").iterdir())


def test_a_kill_never_leaves_a_part_of_a_checkpoint_under_its_name(unbroken):
    whole = {}
    for killed in unbroken[1]:
        for number in RunFolder(killed).steps():
            folder = killed / f"checkpoints/{number}"
            files = {path.relative_to(folder): path.stat().st_size for path in folder.rglob("*") if path.is_file()}
            assert whole.setdefault(number, files).items() <= files.items()
    assert len(whole) == STEPS


@pytest.mark.parametrize("leftover", [".partial-*", "checkpoints/3.*tmp*", "checkpoints/*.old"])
def test_a_killed_run_resumes_to_the_same_weights_and_clears_its_leftovers(unbroken, tmp_path, leftover):
    run, copies = unbroken
    out = shutil.copytree([killed for killed in copies if any(killed.glob(leftover))][-1], tmp_path / "run")
    with (out / "metrics.jsonl").open("a") as stream:
        stream.write('{"step": 2, "sec')
    assert_same(train(out, checkpoint_every=1).variables, run.variables)
    assert set(names_in(out)) - {"tensorboard"} == {"checkpoints", "metrics.jsonl", "run.json"}
    assert names_in(out / "checkpoints") == ["3", "4", "5"]
    assert [record["step"] for record in RunFolder(out).metrics.records()] == [1, 2, 3, 4, 5]


def test_a_full_disk_keeps_the_last_checkpoint_and_the_run_goes_on_later(unbroken, tmp_path, monkeypatch):
    save, add, out = checkpoints._orbax().save_checkpointables, Metrics.add, tmp_path / "run"

    def full_at_step_4(path, parts):
        if path.name == "4":
            path.with_suffix(".orbax-checkpoint-tmp").mkdir()
            raise ValueError("RESOURCE_EXHAUSTED: Failed writing [OS error 28: No space left on device]")
        save(path, parts)

    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(checkpoints._orbax(), "save_checkpointables", full_at_step_4)
    with pytest.raises(InputError, match=r"checkpoints: cannot save .*No space left.*step 2 is kept"):
        train(out, checkpoint_every=2)
    assert names_in(out / "checkpoints") == ["2"]
    monkeypatch.setattr(checkpoints._orbax(), "save_checkpointables", save)
    monkeypatch.setattr(Metrics, "add", full)
    with pytest.raises(InputError, match="run: No space left on device; earlier checkpoints are kept"):
        train(out, checkpoint_every=2)
    monkeypatch.setattr(Metrics, "add", add)
    assert_same(train(out, checkpoint_every=2).variables, unbroken[0].variables)


def test_sigterm_cuts_a_validation_short_and_the_resumed_run_makes_up_for_it(tmp_path, monkeypatch, capsys):
    def terminated(*arguments, **options):
        signal.raise_signal(signal.SIGTERM)
        return all_first_class(*arguments, **options)

    ground = village(1, points=600, side=10.0)
    ground.fields["label"][:] = 2
    options = {"val": ground, "classes": CLASSES | {"wire": 14}, "overrides": SMALL | {"data.score_absent": True}}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(validation, "predict_scene", terminated)
        train(tmp_path, **options)
    folder, messages = RunFolder(tmp_path), capsys.readouterr().err
    assert folder.steps() == [STEPS] and not any("val_miou" in record for record in folder.metrics.records())
    assert "'wire', so the model cannot learn it" in messages
    assert "'building' or 'vegetation' or 'wire', so its IoU counts as zero" in messages
    train(tmp_path, **options)
    assert [record["val_miou"] for record in folder.metrics.records() if "val_miou" in record] == [25]


def test_validation_opens_few_of_thousands_of_clouds(tmp_path, monkeypatch):
    scene, experiment = calibrated_village(tmp_path)
    cores, planned, predicted = validation.Covering.cores, [], []

    def predict(scene, *arguments, share, **options):
        predicted.append(np.ceil(share * planned[0]))
        return all_first_class(scene, **options)

    monkeypatch.setattr(validation.Covering, "cores", lambda own: planned.append(len(cores(own))) or cores(own))
    monkeypatch.setattr(validation, "predict_scene", predict)
    validation.Validation([scene] * 4000, experiment)({}, lambda: False)
    assert len(planned) == len(predicted) == 25 and 200 <= sum(predicted) <= 225


def test_other_defaults_of_a_later_release_leave_a_run_alone(unbroken, monkeypatch):
    run = unbroken[0]
    monkeypatch.setitem(defaults.DEFAULTS, "optimizer.learning_rate", 0.5)
    monkeypatch.setitem(defaults.DEFAULTS, "model.backbone", "pointnet2")
    changes = SMALL | {"train.steps": STEPS, "train.checkpoint_every": 1, "data.classes": run.classes}
    assert run_plan.plan_run(None, changes, NO_CUSTOM, folder=RunFolder(run.folder)).draft.resolved() == run.settings


def test_a_setting_that_is_left_out_the_second_time_is_refused(unbroken):
    with pytest.raises(InputError, match=r"model\.width is 4, not "):
        train(unbroken[0].folder, overrides={name: SMALL[name] for name in SMALL.keys() - {"model.width"}})


def test_fine_tuning_resets_the_class_layers_and_resumes_without_the_first_run(unbroken, tmp_path, command):
    first, out = shutil.copytree(unbroken[0].folder, tmp_path / "first"), tmp_path / "tuned"
    pb_jax.write_cloud(tmp_path / "a.ply", village(3, points=300, side=12.0))
    line = [
        "train",
        tmp_path / "a.ply",
        "--out",
        out,
        "--steps",
        2,
        *["--class", "low=2", "--class", "roof=6", "--class", "up=5"],
    ]
    status, _, messages = command(*line, "--init-from", first)
    assert status == 0 and "new classes: low, roof, up\n" in messages
    folder, before, tuned = RunFolder(out), unbroken[0], pb_jax.load(out)
    assert tuned.settings.model == before.settings.model and tuned.settings.data.grid == before.settings.data.grid
    start, old = flatten_dict(folder.checkpoints.restore(0, {"variables": None})["variables"]), before.variables
    changed = {key[1:] for key, array in flatten_dict(old).items() if not np.array_equal(array, start[key])}
    assert changed == {
        (*head, "output", name) for head in (["head"], ["network", "semantic_head"]) for name in ("kernel", "bias")
    }

    shutil.rmtree(first)
    shutil.rmtree(out / "checkpoints/2")
    assert command(*line, "--init-from", first)[0] == 0
    assert_same(pb_jax.load(out).variables, tuned.variables)
    assert f"it began with --init-from {first}" in command(*line)[2]
    assert "it began with --init-from" in command(*line, "--init-from", before.folder)[2]


def test_a_run_called_airborne_that_began_with_the_installed_model_resumes(unbroken, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("pb_jax.weights.FILE", pb_jax.export(unbroken[0], tmp_path / "installed.pbjax"))
    tuned = train("airborne", init_from="airborne", checkpoint_every=1)
    shutil.rmtree(f"airborne/checkpoints/{STEPS}")
    assert_same(train("airborne", init_from="airborne", checkpoint_every=1).variables, tuned.variables)


def test_the_same_classes_keep_their_layer_whatever_their_codes_and_grid(tmp_path):
    run = pb_jax.load(shutil.copytree(ROOT / "tests/stored/0.1.0/run", tmp_path / "run"))  # KPConv has constants
    changes = {"data.classes": ("ground=1", "building=2", "vegetation=3"), "data.grid": 2.0}
    variables = transferred_variables(run, run.experiment.updated(changes))
    assert_same(variables["params"], run.variables["params"])
    assert not np.array_equal(*(jax.tree.leaves(own["constants"])[0] for own in (variables, run.variables)))
    assert not {"crop.radius", "model.r"} & inherited_settings(run.settings, changes).keys()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"model.blocks": 1}, r"model\.blocks is \(2,\), not \(1,\)"),
        ({"data.features": "one,z,intensity"}, r"data\.features is"),
    ],
)
def test_a_network_that_the_weights_do_not_fit_is_refused(unbroken, tmp_path, changes, cause):
    with pytest.raises(InputError, match=f"run: its weights do not fit this network .{cause}"):
        train(tmp_path / "tuned", init_from=unbroken[0], overrides=changes)
    assert not (tmp_path / "tuned").exists()
