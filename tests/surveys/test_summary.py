"""The table and the map that a labelled folder gets."""

import csv
import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import pb_jax
from pb_jax import InputError, PointCloud, read_cloud, write_cloud
from pb_jax.io import array_source, find_clouds
from pb_jax.surveys.file_tally import FileTally
from pb_jax.viz.survey_map import Patch, survey_png
from tests.helpers import village


@pytest.fixture
def tiles(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(["=1+1", "north/b"]):
        cloud = village(seed, 700, 10.0)
        write_cloud(f"tiles/{name}.laz", PointCloud(cloud.xyz + np.array([10 * seed, 0, 0]), cloud.fields))
    return Path("tiles")


def rows_of(path="out/summary.csv"):
    with Path(path).open(encoding="utf-8-sig") as stream:
        return {row["file"]: row for row in csv.DictReader(stream)}


def test_each_row_agrees_with_its_file(run, tiles):
    copies = pb_jax.predict_files(run, tiles, "out", extras=True)
    rows = rows_of()
    assert list(rows) == ["'=1+1.laz", "north/b.laz"]
    for copy, row in zip(copies, rows.values(), strict=True):
        fields = read_cloud(copy).fields
        assert int(row["points"]) == 700 and float(row["density"]) == pytest.approx(7, rel=0.03)
        assert float(row["expected_errors"]) == pytest.approx(1 - fields["confidence"].mean(), abs=1e-4)
        for column, code in {"ground (2)": 2, "vegetation (5)": 5, "building (6)": 6, "code 9": 9}.items():
            assert int(row[column]) == (fields["label"] == code).sum()
    assert Image.open("out/summary.png").width > 1000


def test_it_is_complete_after_resuming_and_after_separate_calls(run, tiles, capsys):
    _, second = pb_jax.predict_files(run, tiles, "out")
    before = {path: path.read_bytes() for path in Path("out").glob("summary.*")}
    for path in (second, *before):
        path.unlink()
    pb_jax.predict_files(run, tiles, "out")
    assert "Skipped 1 file" in capsys.readouterr().err
    assert len(before) == 2 and all(path.read_bytes() == content for path, content in before.items())
    pb_jax.predict_files(run, "tiles/north/b.laz", "out")
    assert list(rows_of()) == ["'=1+1.laz", "b.laz", "north/b.laz"]


def test_warnings_and_failures_are_in_their_rows(run, tiles):
    cloud = village(0, 700, 10.0)
    write_cloud("tiles/sparse.laz", PointCloud(cloud.xyz * 30 + 5000, cloud.fields))
    Path("tiles/broken.laz").write_bytes(b"LASF")
    for _ in ("labelled", "skipped"):
        with pytest.raises(InputError, match="1 of 4 files"):
            pb_jax.predict_files(run, tiles, "out")
        rows = rows_of()
        assert rows["sparse.laz"]["warnings"].startswith("sparse.laz is unlike the training data")
        assert rows["broken.laz"]["warnings"].startswith("broken.laz: ") and not rows["broken.laz"]["points"]
        assert not rows["north/b.laz"]["warnings"]


def test_it_replaces_nothing_of_the_users_and_is_no_cloud(run, tiles, capsys):
    copies = pb_jax.predict_files(run, tiles, "out")
    Path("out/summary.csv").write_text(mine := Path("out/summary.csv").read_text().replace('"', "") + "checked\n")
    pb_jax.predict_files(run, tiles, "out", overwrite=True, field="guess")
    assert Path("out/summary.csv").read_text() == mine and len(rows_of("out/summary-2.csv")) == 2
    assert find_clouds([Path("out")]) == copies and "Left out" not in capsys.readouterr().err
    pb_jax.predict_files(run, "tiles/north/b.laz", "alone/b.laz")
    assert not list(Path("alone").glob("summary*"))


def test_a_large_file_in_two_far_parts_gets_its_density_and_the_place_of_its_errors(monkeypatch):
    monkeypatch.setattr("pb_jax.io.cloud.CHUNK_POINTS", 30_000)
    xyz = np.random.default_rng(0).uniform(0, 100, (200_000, 3))
    xyz[100_000:, 0] += 1900
    tally = FileTally(array_source(PointCloud(xyz)), 1)
    assert sum(map(len, tally.source.chunks())) == len(xyz)
    confidence = np.where(xyz[:, 0] > 1000, 0.7, 1.0)
    for rows in (slice(0, 1), slice(0, 70_000), slice(70_000, 200_000)):
        tally.counted(lambda at: {"label": np.full(len(xyz), 2)[at], "confidence": confidence[at]}, [2], False, rows)
    found = tally.summary({2: "ground"}, 0.5)
    assert found.classes == [(2, "ground", 200_000)] and found.expected_errors == pytest.approx(0.15)
    column, _, errors = np.array(found.pixels).T
    assert found.density == pytest.approx(10, rel=0.1) and (errors == 300 * (column * found.pixel[0] > 1000)).all()


def test_the_map_is_dark_where_errors_are_and_shows_far_files_large():
    def patch(x, share):
        return Patch("\udcff\n$", share, np.array([[x, 0.0]]), np.array([50.0, 50.0]), np.array([share]))

    image = np.array(Image.open(io.BytesIO(survey_png([patch(0, 0.0), patch(3e6, 0.4)]))).convert("L"))
    assert image[300, 50:450].min() > 240 and image[300, 600:1000].max() < 40


def test_predicting_does_not_wait_for_matplotlib():
    code = "import sys, pb_jax.surveys.summary; sys.exit('matplotlib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
