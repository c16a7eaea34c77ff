import os
import subprocess
import sys

import pytest

from pb_jax.errors import InputError
from pb_jax.io import file_source, write_cloud
from pb_jax.scenes import store
from pb_jax.scenes.prepare import write_scene
from pb_jax.system.scratch import scratch_folder
from tests.helpers import preparation_of, village, village_experiment

PREPARATION = preparation_of(village_experiment())

# Uses the scene argv[2] and leaves unfinished work, until it is killed.
OTHER_RUN = """
import pathlib, sys
from pb_jax.scenes.cache import SceneCache
from pb_jax.system.scratch import scratch_folder
root = pathlib.Path(sys.argv[1])
cache = SceneCache(root)
cache.pin(sys.argv[2])
with scratch_folder(root) as work, scratch_folder(root.parent) as scratch:
    (work / "unfinished").touch()
    print(scratch, flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def cached(tmp_path, monkeypatch):
    """Gives the scene of a numbered tile, from a cache of the test's own."""
    monkeypatch.setenv("PB_JAX_CACHE", str(tmp_path))

    def scene(number):
        write_cloud(tmp_path / "tile.ply", village(number, points=300))
        return store.prepare_scenes([file_source(tmp_path / "tile.ply")], PREPARATION, tmp_path / "scenes")[0]

    return scene


def test_a_file_that_changes_while_it_is_read_is_not_cached(tmp_path, monkeypatch, cached):
    def after_a_change(source, *rest):
        write_cloud(source.files[0], village(1, points=400))
        write_scene(source, *rest)

    monkeypatch.setattr(store, "write_scene", after_a_change)
    with pytest.raises(InputError, match=r"tile\.ply: changed while"):
        cached(0)
    assert not list((tmp_path / "scenes").glob("*/scene.json"))


def test_the_longest_unused_scene_goes_first_and_a_held_one_never(monkeypatch, cached):
    held = cached(0)
    folders = [held.folder, cached(1).folder, cached(2).folder]
    for date, folder in enumerate(folders):
        os.utime(folder, (date, date))
    cached(1)
    monkeypatch.setenv("PB_JAX_CACHE_GB", str(1.5e-9 * sum(path.stat().st_size for path in held.folder.iterdir())))
    assert cached(3).folder.exists()
    assert [folder.exists() for folder in folders] == [True, True, False]
    monkeypatch.setenv("PB_JAX_CACHE_GB", "plenty")
    with pytest.raises(InputError, match="PB_JAX_CACHE_GB"):
        cached(0)


def test_what_another_run_uses_stays_until_it_is_killed(tmp_path, monkeypatch, cached):
    monkeypatch.setenv("PB_JAX_CACHE_GB", "0")
    folder = cached(0).folder

    def left_after_cleaning(number):
        cached(number)
        with scratch_folder(tmp_path) as own:
            assert not list(own.iterdir())
        assert not own.exists()
        return folder.exists(), any(tmp_path.rglob("unfinished")), scratch.exists()

    command = [sys.executable, "-c", OTHER_RUN, folder.parent, folder.name]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as other:
        scratch = tmp_path / other.stdout.readline().strip()
        assert left_after_cleaning(1) == (True, True, True)
        other.kill()
    assert left_after_cleaning(2) == (False, False, False)
