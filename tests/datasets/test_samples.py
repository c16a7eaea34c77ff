import csv
import functools
import hashlib
import shutil
import socket
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from pb_jax import InputError, read_cloud, sample_tiles, write_cloud
from pb_jax.datasets import samples
from tests.helpers import village

PINNED = samples._REPOSITORY, samples._TRAIN + samples._VAL


@pytest.fixture(autouse=True)
def offline(tmp_path, monkeypatch):
    """An empty cache, and a closed port in place of the public address."""
    for name in ("PB_JAX_SAMPLES", "PB_JAX_SAMPLES_URL"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PB_JAX_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setattr(samples, "_REPOSITORY", f"http://127.0.0.1:{closed.getsockname()[1]}")
        yield


@pytest.fixture
def originals(tmp_path, monkeypatch):
    """Two generated tiles, pinned in place of the real ones."""
    paths = [tmp_path / "site" / "commit" / name for name in ("train.laz", "val.laz")]
    for seed, (path, split) in enumerate(zip(paths, ("_TRAIN", "_VAL"), strict=True)):
        write_cloud(path, village(seed, points=200))
        tile = samples._Tile(f"commit/{path.name}", hashlib.sha256(path.read_bytes()).hexdigest())
        monkeypatch.setattr(samples, split, (tile,))
    return paths


@pytest.fixture
def address(originals, tmp_path):
    handler = functools.partial(SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def served(originals, address, monkeypatch):
    monkeypatch.setattr(samples, "_REPOSITORY", address)
    return originals


def contents(paths):
    return [path.read_bytes() for path in paths]


def test_tiles_are_downloaded_once_and_credited(served, tmp_path, capsys):
    tiles = sample_tiles()
    assert contents(tiles.train + tiles.val) == contents(served) and not tiles.synthetic
    assert "IGN" in tiles.credit and "IGN" in capsys.readouterr().err
    shutil.rmtree(tmp_path / "site")
    assert sample_tiles() == tiles


def test_a_damaged_cached_tile_is_downloaded_again(served):
    sample_tiles().val[0].write_bytes(b"cut short")
    assert contents(sample_tiles().val) == contents(served[1:])


def test_a_mirror_serves_the_tiles_by_name(originals, address, monkeypatch):
    monkeypatch.setenv("PB_JAX_SAMPLES_URL", f"{address}/commit/")
    assert contents(sample_tiles().train) == contents(originals[:1])


def test_a_wrong_download_is_discarded_and_never_covered_up(served, tmp_path):
    served[0].write_bytes(b"something else")
    with pytest.raises(InputError, match=r"train\.laz: the download was discarded"):
        sample_tiles(or_synthetic=True)
    assert not list((tmp_path / "cache" / "samples").iterdir())


def test_a_missing_download_names_the_file_and_the_answer(served):
    served[1].unlink()
    with pytest.raises(InputError, match=r"val\.laz: cannot be downloaded \(HTTP 404\)"):
        sample_tiles()


def test_a_cache_that_cannot_be_written_is_named(served, tmp_path):
    (tmp_path / "cache").mkdir(exist_ok=True)
    (tmp_path / "cache" / "samples").touch()
    with pytest.raises(InputError, match="samples: cannot be written"):
        sample_tiles()


def test_without_a_network_rooms_stand_in_only_if_asked(capsys):
    with pytest.raises(InputError, match=r"IGN69\.laz: cannot be downloaded .* set PB_JAX_SAMPLES"):
        sample_tiles()
    rooms, messages = sample_tiles(or_synthetic=True), capsys.readouterr().err
    assert rooms.synthetic and "SYNTHETIC" in rooms.credit and "IGN" not in rooms.credit
    assert "cannot be downloaded" in messages and "SYNTHETIC" in messages
    assert len(set(contents(rooms.train + rooms.val))) == 6
    assert set(read_cloud(rooms.val[0]).fields["label"]) == {code for (code,) in rooms.classes.values()}


def test_a_folder_is_searched_for_the_right_copies(originals, tmp_path, monkeypatch):
    write_cloud(tmp_path / "site" / "a_result" / "val.laz", village(9, points=200))
    monkeypatch.setenv("PB_JAX_SAMPLES", str(tmp_path / "site"))
    tiles = sample_tiles()
    assert tiles.train + tiles.val == originals


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_bytes(b"other"), r"val\.laz: is not the sample's tile"),
        (lambda path: path.unlink(), r"commit: has no val\.laz"),
        (lambda path: shutil.rmtree(path.parent), "commit: PB_JAX_SAMPLES names it, but it is not a folder"),
    ],
)
def test_a_wrong_folder_is_refused(originals, monkeypatch, spoil, message):
    monkeypatch.setenv("PB_JAX_SAMPLES", str(originals[1].parent))
    spoil(originals[1])
    with pytest.raises(InputError, match=message):
        sample_tiles(or_synthetic=True)


def test_the_pins_are_those_of_the_real_tiles(real_data, monkeypatch):
    monkeypatch.setenv("PB_JAX_SAMPLES", str(real_data / "ign"))
    tiles = sample_tiles()
    assert [path.parent.name for path in tiles.train + tiles.val] == ["train"] * 4 + ["val"] * 2
    with (real_data / "sources.tsv").open() as table:
        listed = {"/{repository}/{commit}/{path}".format(**row) for row in csv.DictReader(table, delimiter="\t")}
    repository, pinned = PINNED
    assert all(f"{repository}/{tile.path}".endswith(tuple(listed)) for tile in pinned)
