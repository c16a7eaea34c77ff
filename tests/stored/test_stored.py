"""The folders that each release made with make.py open whole, and mean what they meant."""

import json
import shutil
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest

import pb_jax
from pb_jax import InputError
from pb_jax.config import Settings, stored
from pb_jax.data.stored_batches import StoredBatches
from pb_jax.runs import RunFolder
from pb_jax.scenes.store import Prepared

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/expected.npz"))


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def home(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "stored")


def edit_settings(home, change):
    manifest = json.loads((home / "run/run.json").read_text())
    change(manifest["settings"])
    (home / "run/run.json").write_text(json.dumps(manifest))


def test_this_release_has_stored_folders():
    assert version("pb-jax") in [path.name for path in RELEASES], "run python -m tests.stored.make"


def test_a_stored_run_predicts_the_stored_labels(home):
    expected, found = np.load(home / "expected.npz"), pb_jax.predict(home / "run", home / "cloud.ply")
    np.testing.assert_allclose(found.confidence, expected["confidence"], atol=2e-3)
    assert (found.labels == expected["labels"]).mean() > 0.99  # processors round a near tie differently


def test_a_stored_run_resumes_on_the_stored_batches_as_it_would_have_gone_on(home, capsys):
    folder = RunFolder(home / "run")
    (kept,), steps = folder.steps(), folder.settings().train.steps
    assert pb_jax.train(home / "prepared", home / "run", steps=steps).step == steps
    assert "Reading 2 stored batches" in capsys.readouterr().err
    losses = [record["loss"] for record in folder.metrics.records() if record["step"] > kept]
    np.testing.assert_allclose(losses, np.load(home / "expected.npz")["losses"], rtol=1e-3)


def test_a_run_of_the_first_release_resumes_without_its_retired_augmentation_and_says_so(tmp_path, capsys):
    home = shutil.copytree(Path(__file__).parent / "0.1.0", tmp_path / "stored")
    shutil.rmtree(home / "prepared/batches")  # which have the augmentation built in
    folder = RunFolder(home / "run")
    before = folder.settings()
    run = pb_jax.train(home / "prepared", home / "run", steps=before.train.steps)
    assert "no longer has augment.lower, augment.pitch, augment.banks, augment.houses, so" in capsys.readouterr().err
    assert run.settings.augment == before.augment and before.extras()["augment.slope"] == 0.6
    assert run.step == before.train.steps
    assert (pb_jax.predict(run, home / "cloud.ply").labels == np.load(home / "expected.npz")["labels"]).mean() > 0.99


def test_stored_scenes_and_batches_hold_the_cloud(home):
    cloud, classes = pb_jax.read_cloud(home / "cloud.ply"), pb_jax.load(home / "run").classes
    (scene,) = Prepared.open(home / "prepared").scenes
    raw = scene.raw(slice(None))
    np.testing.assert_array_equal(raw["label"], classes.indices(cloud.fields["label"]))
    assert np.abs(scene.cells["point"][raw["cell"]] + scene.origin - cloud.xyz).max() < scene.grid
    batch = StoredBatches(home / "prepared/batches").batch([0, 1])
    finest = batch.levels[0]
    assert finest.mask.shape == (2, RunFolder(home / "run").settings().batch.capacities[0])
    assert set(batch.targets.labels[finest.mask]) - {-1} == set(range(len(classes)))


@pytest.mark.parametrize("manifest", ["run/run.json", "prepared/prepared.json"])
def test_no_setting_of_a_stored_folder_is_left_to_a_default(home, manifest):
    tree = json.loads((home / manifest).read_text())["settings"]
    keys = {f"{name}.{key}" for name, section in tree.items() for key in section}
    added = (
        Settings().flat().keys() - keys - stored.BEFORE_IT_EXISTED.keys() - {"data.preset"}
    )  # which follows the grid
    assert not added, "list these in BEFORE_IT_EXISTED; or, if this version is not released, run make.py again"


def test_an_added_setting_has_its_old_meaning_and_not_its_default(home, monkeypatch):
    edit_settings(home, lambda tree: tree["model"].pop("alpha"))
    monkeypatch.setitem(stored.BEFORE_IT_EXISTED, "model.alpha", 7.0)
    assert RunFolder(home / "run").settings().model.alpha == 7.0


def test_a_setting_of_a_later_release_is_refused(home):
    edit_settings(home, lambda tree: tree["model"].update(novelty=1))
    with pytest.raises(InputError, match=r"run\.json: .*later pb-jax.*model\.novelty"):
        pb_jax.load(home / "run")


def test_a_checkpoint_cannot_send_the_reader_to_other_paths(home):
    (path,) = home.glob("run/checkpoints/*/variables/_METADATA")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"use_ocdbt": False}))
    with pytest.raises(InputError, match="not stored inside it"):
        pb_jax.load(home / "run")


def test_a_handler_that_a_checkpoint_names_is_not_imported(home, monkeypatch):
    (home / "planted.py").write_text("raise SystemExit('the run folder was executed')")
    monkeypatch.syspath_prepend(home)
    (path,) = home.glob("run/checkpoints/*/_CHECKPOINT_METADATA")
    metadata = json.loads(path.read_text())
    metadata["item_handlers"]["variables"] = "planted.Handler"
    path.write_text(json.dumps(metadata))
    assert "params" in pb_jax.load(home / "run").variables
