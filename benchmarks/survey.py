"""Prediction at the scale of a survey, on IGN tiles: its rate and peak memory, and whether a seam shows.

python benchmarks/survey.py scale RUN IGN --points 100e6 [--shuffled] [--stray] [--tile-points N]
python benchmarks/survey.py seam RUN IGN

IGN is a folder with `train` and `val` tiles, and RUN a model trained on the former. Needs Linux or macOS.
"""

import argparse
import itertools
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import laspy
import numpy as np

import pb_jax
from pb_jax.evaluation.metrics import class_scores, confusion_matrix
from pb_jax.io import LABEL, PointCloud

SCALE = 0.01  # metres in a unit of the file's coordinates
CORNER = np.array([770_000.0, 6_277_000.0, 0.0])
FIELDS = ("intensity", "return_number", "number_of_returns", "classification")
CHUNK_POINTS = 1_000_000
SEAM_METRES = 2.0

# The command, with every size that bounds its memory scaled to a tile of sys.argv[1] points.
WITH_SMALL_TILES = """
import sys
from pb_jax.cli import main
from pb_jax.scenes import prepare
from pb_jax.system import mapped
from pb_jax.io import cloud
share = int(sys.argv[1]) / prepare.TILE_POINTS
prepare.TILE_POINTS = int(sys.argv[1])
cloud.CHUNK_POINTS, mapped.WINDOW_BYTES = int(share * cloud.CHUNK_POINTS), int(share * mapped.WINDOW_BYTES)
main(sys.argv[2:])
"""


def read_tile(path: Path) -> np.ndarray:
    """[n, 7] integers: X, Y and Z from the tile's corner and ground level, and FIELDS."""
    las = laspy.read(path)
    xyz = las.xyz - [*las.xyz[:, :2].min(axis=0), np.quantile(las.z, 0.05)]
    return np.column_stack([np.round(xyz / SCALE), *(las[name] for name in FIELDS)]).astype(np.int32)


def laid_out(tiles: list[np.ndarray], points: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The tiles over and over, in rows that fill a square: each with its shift [7], and `points` in all."""
    sizes = np.array([tile[:, :2].max(axis=0) for tile in tiles], np.int64)
    width = np.sqrt(sizes.prod(axis=1).sum() * points / sum(map(len, tiles)))
    x = y = depth = 0
    for tile, size in itertools.cycle(zip(tiles, sizes, strict=True)):
        if x > width:
            x, y, depth = 0, y + depth, 0
        if len(tile) > points:  # a strip of the last tile, at its full density
            tile = tile[np.sort(np.argsort(tile[:, 0])[:points])]
        yield tile, np.array([x, y, 0, 0, 0, 0, 0], np.int32)
        x, depth, points = x + size[0], max(depth, size[1]), points - len(tile)
        if not points:
            return


def write_survey(path: Path, ign: Path, points: int, shuffled: bool, stray: bool) -> None:
    rng = np.random.default_rng(0)
    tiles = [read_tile(tile) for tile in sorted(ign.glob("*/*.laz"))]
    placed = list(laid_out([rng.permutation(tile) for tile in tiles] if shuffled else tiles, points))
    chunks = (tile + shift for tile, shift in placed)
    if shuffled:  # every chunk holds points from all over the survey
        count = -(-points // CHUNK_POINTS)
        chunks = (rng.permutation(np.vstack([tile[i::count] + shift for tile, shift in placed])) for i in range(count))
    far = [tiles[0][:1] - np.array([1e6 / SCALE, 0, 0, 0, 0, 0, 0], np.int32)] if stray else []
    header = laspy.LasHeader(version="1.4", point_format=6)
    header.scales, header.offsets = np.full(3, SCALE), CORNER
    with laspy.open(path, "w", header=header) as writer:
        for chunk in itertools.chain(far, chunks):
            records = laspy.PackedPointRecord.zeros(len(chunk), header.point_format)
            for name, values in zip(("X", "Y", "Z", *FIELDS), chunk.T, strict=True):
                records[name] = values
            writer.write_points(records)


def scale(options: argparse.Namespace, folder: Path) -> None:
    points, cloud = int(options.points), folder / "survey.laz"
    write_survey(cloud, options.ign, points, options.shuffled, options.stray)
    start = ["-c", WITH_SMALL_TILES, str(options.tile_points)] if options.tile_points else ["-m", "pb_jax"]
    command = [sys.executable, *start, "predict", options.run, cloud, "--out", folder / "labelled.laz"]
    started = time.perf_counter()
    subprocess.run(command + ["--extras"] * options.extras, check=True)
    seconds, used = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
    peak = used.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(
        f"{points:,} points, {'shuffled' if options.shuffled else 'ordered'}: {seconds:.1f} s "
        f"({used.ru_utime + used.ru_stime:.1f} s of CPU, {os.cpu_count()} cores), "
        f"{points / seconds:,.0f} points/s, peak {peak / 2**30:.2f} GiB"
    )


def seam(options: argparse.Namespace, folder: Path) -> None:
    """Labels the two `val` tiles as one file, as two, and as two without context."""
    run, paths = pb_jax.load(options.run), sorted(options.ign.glob("val/*.laz"))
    south, north = map(pb_jax.read_cloud, paths)
    fields = {name: np.r_[south.fields[name], north.fields[name]] for name in (*FIELDS[:3], LABEL)}
    whole = PointCloud(np.vstack([south.xyz, north.xyz]), fields)
    pb_jax.write_cloud(folder / "whole.laz", whole)
    ways = {
        "one file": pb_jax.predict_files(run, folder / "whole.laz", folder / "one"),
        "two files": pb_jax.predict_files(run, paths, folder / "two"),
        "two, --no-context": pb_jax.predict_files(run, paths, folder / "alone", context=False),
    }
    classes = run.classes
    truth = classes.indices(fields[LABEL])
    near = (np.abs(whole.xyz[:, 1] - north.xyz[:, 1].min()) < SEAM_METRES) & (truth >= 0)
    print(f"{'':18}  mIoU   errors among the {near.sum():,} points within {SEAM_METRES:g} m of the seam")
    for way, written in ways.items():
        labels = classes.indices(np.concatenate([pb_jax.read_cloud(path).fields[LABEL] for path in written]))
        miou = 100 * class_scores(confusion_matrix(truth, labels, len(classes))).miou
        print(f"{way:18}  {miou:.2f}  {(labels != truth)[near].sum():,}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measure", choices=["scale", "seam"])
    parser.add_argument("run", type=Path)
    parser.add_argument("ign", type=Path)
    parser.add_argument("--points", type=float, default=10e6)
    parser.add_argument("--shuffled", action="store_true", help="store the points in random order")
    parser.add_argument("--stray", action="store_true", help="add one point 1,000 km away")
    parser.add_argument("--extras", action="store_true", help="predict with --extras")
    parser.add_argument("--tile-points", type=int, help="smaller tiles, to show the bound on a small file")
    parser.add_argument("--scratch", type=Path, help="where the files go; default: the temporary folder")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.scratch) as folder:
        {"scale": scale, "seam": seam}[options.measure](options, Path(folder))


if __name__ == "__main__":
    main()
