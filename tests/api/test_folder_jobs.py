"""Labelling folders, and what bad input to any command gives."""

import errno
import re
import shutil
from dataclasses import replace

import jax
import numpy as np
import pytest

import pb_jax
from pb_jax import PointCloud
from tests.api.job import STEPS
from tests.helpers import village


def test_a_moved_run_labels_a_folder(home, tmp_path):
    shutil.copytree(home / "run", tmp_path / "moved")
    written = pb_jax.predict_files(tmp_path / "moved", home / "train", tmp_path / "out")
    assert written == [tmp_path / "out/a.LAZ", tmp_path / "out/more/b.ply"]
    expected = pb_jax.predict(home / "run", home / "train/more/b.ply").labels
    np.testing.assert_array_equal(pb_jax.read_cloud(written[1]).fields["label"], expected)


def test_a_rerun_skips_only_what_would_come_out_the_same(home, tmp_path, capsys):
    run, out = pb_jax.load(home / "run"), tmp_path / "labelled"  # inside the input folder

    def write_tile(name, x, seed=0):
        cloud = village(seed, 700, 10.0)
        pb_jax.write_cloud(tmp_path / f"{name}.laz", PointCloud(cloud.xyz + np.array([x, 0, 0]), cloud.fields))

    def written(run=run, **options):
        capsys.readouterr()
        assert len(pb_jax.predict_files(run, tmp_path, out, **options)) == 3
        return "".join(re.findall(r"Wrote \S+(\w)\.laz", capsys.readouterr().err))

    for name, x in {"a": 0, "b": 10, "c": 500}.items():
        write_tile(name, x)
    assert written() == "abc" and written() == ""
    write_tile("a", 0, seed=1)
    assert written() == "ab"  # b sees its margin
    (out / "c.laz").unlink()
    assert written() == "c"
    assert written(keep_codes=[9]) == "abc" and written(keep_codes=[9], votes=2) == "abc" and written() == "abc"
    assert written(replace(run, variables=jax.tree.map(lambda weights: weights * 1.01, run.variables))) == "abc"

    def skipped():
        pb_jax.predict_files(run, tmp_path / "c.laz", out)
        return "Skipped" in capsys.readouterr().err

    assert not skipped() and skipped()


def test_a_folder_job_goes_on_after_bad_files_and_then_fails(home, bad, tmp_path, command):
    files = [bad / "cut.laz", bad / "empty.laz", bad / "nan.ply", bad / "unclassified.las", bad / "bare.ply"]
    status, _, messages = command("predict", home / "run", *files, "--out", tmp_path)
    written = {path.name for path in tmp_path.glob("[!.]*")}
    assert status == 1 and written == {"bare.ply", "unclassified.las", "summary.csv", "summary.png"}
    assert "cut off" in messages and "the file is empty" in messages and "non-finite" in messages
    assert "file 2 of 2, ETA" in messages
    assert messages.splitlines()[-1] == f"error: 3 of 5 files could not be labelled: {', '.join(map(str, files[:3]))}"


def test_a_full_disk_stops_a_folder_job_at_once(home, tmp_path, command, monkeypatch):
    def full(*arguments, **options):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("pb_jax.scenes.blocks.MEMORY_BYTES", 50_000)
    monkeypatch.setattr("pb_jax.system.mapped._reserve", full)
    monkeypatch.setattr("pb_jax.system.mapped.WINDOW_BYTES", 4096)
    status, _, messages = command("predict", home / "run", home / "train", "--out", tmp_path)
    assert status == 1 and messages.count("error: ") == 1 and "No space left" in messages


@pytest.fixture(scope="module")
def bad(home):
    folder, cloud = home / "bad", village()
    pb_jax.write_cloud(folder / "bare.ply", PointCloud(cloud.xyz))
    pb_jax.write_cloud(folder / "unclassified.las", PointCloud(cloud.xyz, {"intensity": cloud.fields["intensity"]}))
    (folder / "empty.laz").touch()
    (folder / "cut.laz").write_bytes((home / "val.laz").read_bytes()[:9000])
    header = "ply\nformat ascii 1.0\nelement vertex 1\n" + "".join(f"property float {a}\n" for a in "xyz")
    (folder / "nan.ply").write_text(header + "end_header\n0 nan 0\n")
    (folder / "typo.py").write_text("import pb_jax\ndef get_config():\n    pb_jax.default_config().model.widht = 8\n")
    shutil.copytree(home / "run", folder / "damaged")
    for path in (folder / f"damaged/checkpoints/{STEPS}/variables").rglob("*"):
        if path.is_file():
            path.write_bytes(b"")
    return folder


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("predict ../run missing.laz --out OUT.laz", "missing.laz"),
        ("predict ../run empty.laz --out OUT.laz", "empty.laz: the file is empty"),
        ("predict ../run cut.laz --out OUT.laz", "cut off"),
        ("predict ../run nan.ply --out OUT.ply", "finite"),
        ("train ../train --out OUT --set augment.drop=colour", "augment.drop names 'colour'"),
        ("train ../train --out OUT --set model.stem=5", "edgemax has no use for model.stem"),
        ("train ../train --out OUT --backbone ptv2 --set batch.whole=0.9", "ptv2 has no use for batch.whole"),
        ("train ../train --out OUT --set data.features=one,nir", "the model needs nir"),
        ("train ../train --out OUT --backbone nowhere:Mine", "cannot be imported"),
        ("export ../run --out ../val.laz --overwrite", "already exists"),
        ("predict ../run ../val.laz --out ../val.laz", "input"),
        ("predict ../run ../train --out ../train", "never overwritten"),
        ("predict ../run ../train --out OUT.laz", "name a folder"),
        ("predict ../run ../val.laz --out OUT.laz --keep-codes noise", "whole numbers"),
        ("predict ../run ../val.laz --out OUT.laz --field intensity", "new field"),
        ("predict . ../val.laz --out OUT.laz", "not a run folder"),
        ("predict damaged ../val.laz --out OUT.laz", "damaged checkpoint"),
        ("evaluate ../run unclassified.las", "unclassified.las: no labels"),
        ("train bare.ply --out OUT", "bare.ply: has no labels"),
        ("train unclassified.las --out OUT", "unclassified.las: has no labels"),
        ("train ../train --out OUT --class a=40 --class b=41", "no labels of any class"),
        ("train ../train --out OUT --set model.widht=8", "did you mean model.width"),
        ("train ../train --out OUT --set model.width=wide", "model.width cannot be 'wide'"),
        ("train ../train --out OUT --set model.guided_levels=4", "the coarsest level"),
        ("train ../train --out OUT --config typo.py", "typo.py"),
        ("train ../train --out OUT --backbone pointnet", "model.backbone cannot be 'pointnet'"),
        ("train ../train --out OUT --steps 0", "train.steps"),
    ],
)
def test_bad_input_gives_one_message_and_no_output(bad, command, monkeypatch, line, cause):
    monkeypatch.chdir(bad)
    before = {path: path.stat().st_mtime_ns for path in bad.parent.rglob("*") if path.is_file()}
    status, output, messages = command(*line.split())
    last = messages.splitlines()[-1]
    assert status == 1 and not output and last.startswith("error: ") and cause in last
    assert {path: path.stat().st_mtime_ns for path in bad.parent.rglob("*") if path.is_file()} == before
    assert not list(bad.glob("OUT*"))
