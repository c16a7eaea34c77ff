"""Scores and times an airborne model beside PDAL's SMRF. docs/airborne.md has the results.

python benchmarks/airborne.py scores SITES [--run RUN] [--pdal PROGRAM] [--density 0.5]
python benchmarks/airborne.py tune SITE [--run RUN] [--minutes 2]
python benchmarks/airborne.py outliers SITES [--run RUN]
python benchmarks/airborne.py speed TILE [--run RUN] [--pdal PROGRAM] [--copies 25] [--rounds 2]

SITES is a folder of LAZ files, and SITE one of them, with the codes that configs/airborne.py lists.
"""

import argparse
import itertools
import math
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import laspy
import numpy as np
from scipy.stats import spearmanr

import pb_jax

OTHER, GROUND, VEGETATION, BUILDING, LOW_NOISE, HIGH_NOISE = 1, 2, 5, 6, 7, 18
UNSCORED = (0, LOW_NOISE, 9, 17)
PARTIAL = {64: (OTHER, VEGETATION, BUILDING), 65: (OTHER, VEGETATION)}
COLUMNS = ("Kappa", "SMRF's kappa", "Building IoU", "Vegetation IoU", "Errors", "Expected errors")
LEAST_POINTS = 500  # of a class at a site, for its IoU to count


def kappa(truth: np.ndarray, labels: np.ndarray) -> float:
    """Return Cohen's kappa of ground against all else, in percent."""
    true, said = truth == GROUND, labels == GROUND
    by_chance = true.mean() * (1 - said.mean()) + said.mean() * (1 - true.mean())
    return 100 * (1 - (true != said).mean() / by_chance)


def iou(truth: np.ndarray, labels: np.ndarray, code: int) -> float:
    """Return a class's IoU in percent, among the points whose truth does not leave that class open."""
    sure = ~np.isin(truth, [partial for partial, classes in PARTIAL.items() if code in classes])
    true, said = truth[sure] == code, labels[sure] == code
    return 100 * (true & said).sum() / (true | said).sum() if true.sum() >= LEAST_POINTS else math.nan


def error_share(truth: np.ndarray, labels: np.ndarray) -> float:
    """Return the percentage of labels that the truth rules out."""
    allowed = [(truth == partial) & np.isin(labels, classes) for partial, classes in PARTIAL.items()]
    return 100 * (1 - np.any([truth == labels, *allowed], axis=0).mean())


def like_an_old_scan(las: laspy.LasData, density: float) -> laspy.LasData:
    """Keep about `density` last echoes on a square metre, without their numbers, and add 5 cm of noise to z."""
    rng, last = np.random.default_rng(0), np.array(las.return_number) >= np.array(las.number_of_returns)
    area = 25 * len(np.unique(las.xyz[:, :2] // 5, axis=0))
    las = las[last & (rng.random(len(las)) < density * area / last.sum())]
    las.z = las.z + rng.normal(0, 0.05, len(las))
    las.return_number = las.number_of_returns = np.ones(len(las), np.uint8)
    return las


def blanked(path: Path, folder: Path, density: float | None = None) -> tuple[Path, np.ndarray]:
    """Write a copy of a site without its classes, and return it with them."""
    las = like_an_old_scan(laspy.read(path), density) if density else laspy.read(path)
    truth, las.classification = np.array(las.classification), np.zeros(len(las), np.uint8)
    las.write(folder / path.name)
    return folder / path.name, truth


def site_scores(
    run: pb_jax.Run, path: Path, folder: Path, pdal: str | None = None, density: float | None = None
) -> list[float]:
    """Return the values of `COLUMNS` for one site."""
    blank, truth = blanked(path, folder, density)
    scored, result, smrf = ~np.isin(truth, UNSCORED), pb_jax.predict(run, blank), math.nan
    truth, labels = truth[scored], np.where(np.isin(result.labels, (3, 4)), VEGETATION, result.labels)[scored]
    if pdal:  # its low-outlier filter comes first, as in PDAL's own guide to ground filters
        stages = ["elm", "smrf", "--filters.smrf.ignore=Classification[7:7]"]
        subprocess.run([pdal, "translate", blank, folder / "smrf.las", *stages], check=True)
        smrf = kappa(truth, np.array(laspy.read(folder / "smrf.las").classification)[scored])
    ious = [iou(truth, labels, code) for code in (BUILDING, VEGETATION)]
    return [kappa(truth, labels), smrf, *ious, error_share(truth, labels), 100 * (1 - result.confidence.mean())]


def means(rows: list[list[float]]) -> list[float]:
    """Average each column over the sites that have a value in it."""
    return np.ma.masked_invalid(rows).mean(axis=0).filled(np.nan).tolist()


def print_table(rows: dict[str, list[float]]) -> None:
    print(f"| Site | {' | '.join(COLUMNS)} |\n" + "|---" * (len(COLUMNS) + 1) + "|")
    for name, row in rows.items():
        print(f"| {name} | {' | '.join('' if math.isnan(value) else f'{value:.1f}' for value in row)} |")


def scores(options: argparse.Namespace, folder: Path) -> None:
    run, sites = pb_jax.load(options.run), sorted(options.data.glob("*.laz"))
    rows = {path.stem: site_scores(run, path, folder, options.pdal, options.density) for path in sites}
    print_table(rows | {"Mean": means(list(rows.values()))})
    *_, errors, expected = zip(*rows.values(), strict=True)
    print(f"Spearman correlation of errors and expected errors: {spearmanr(errors, expected).statistic:.2f}")


def tune(options: argparse.Namespace, folder: Path) -> None:
    """Fine-tune on the western half of one site, and score its eastern half and the other sites in its folder."""
    las, (west, east) = laspy.read(options.data), (folder / "halves" / name for name in ("west.laz", "east.laz"))
    west.parent.mkdir()
    in_west = np.array(las.X) < np.median(las.X)
    las[in_west].write(west)
    las[~in_west].write(east)
    tuned, rows = pb_jax.train(west, folder / "run", init_from=options.run, minutes=options.minutes), {}
    others = sorted({*options.data.parent.glob("*.laz")} - {options.data})
    for when, run in {"before": pb_jax.load(options.run), "after": tuned}.items():
        rows[f"Eastern half, {when}"] = site_scores(run, east, folder)
        rows[f"Other sites, {when}"] = means([site_scores(run, path, folder) for path in others])
    print_table(rows)


def outliers(options: argparse.Namespace, folder: Path) -> None:
    """Move one point in a thousand to 10 to 60 m below or above all of its site."""
    run, rng, counts = pb_jax.load(options.run), np.random.default_rng(0), np.zeros((3, 2), int)
    for path in sorted(options.data.glob("*.laz")):
        cloud = pb_jax.read_cloud(blanked(path, folder)[0])
        xyz, kind = cloud.xyz.copy(), rng.choice(3, len(cloud), p=[0.999, 0.0005, 0.0005])
        away = rng.uniform(10, 60, len(cloud))
        xyz[:, 2] = np.choose(kind, [xyz[:, 2], xyz[:, 2].min() - away, xyz[:, 2].max() + away])
        labels = pb_jax.predict(run, pb_jax.PointCloud(xyz, dict(cloud.fields))).labels
        for number, codes in enumerate([[LOW_NOISE, HIGH_NOISE], [LOW_NOISE], [HIGH_NOISE]]):
            counts[number] += np.array([np.isin(labels[kind == number], codes).sum(), (kind == number).sum()])
    for name, (noise, total) in zip(("clean points", "low outliers", "high outliers"), counts, strict=True):
        print(f"{noise / total:.4%} of {total:,} {name} became noise")


def write_copies(tile: Path, path: Path, copies: int) -> int:
    """Write `copies` of a tile side by side into one file, without classes, and return the number of points."""
    las, side = laspy.read(tile), math.ceil(math.sqrt(copies))
    las.classification = np.zeros(len(las), np.uint8)
    with laspy.open(path, "w", header=las.header) as writer:
        for column, row in itertools.islice(itertools.product(range(side), repeat=2), copies):
            points = las.points.copy()
            points.X, points.Y = las.X + column * np.ptp(las.X), las.Y + row * np.ptp(las.Y)
            writer.write_points(points)
    return copies * len(las)


def speed(options: argparse.Namespace, folder: Path) -> None:
    """Time both commands in turn, from start to exit. The first round may fill pb-jax's cache of compiled programs."""
    cloud, out = folder / "in.laz", folder / "out.laz"
    print(f"{write_copies(options.data, cloud, options.copies):,} points")
    commands = {"pb-jax": [sys.executable, "-m", "pb_jax", "predict", options.run, cloud, "--out", out, "-q"]}
    if options.pdal:
        commands["SMRF"] = [options.pdal, "translate", cloud, out, "smrf"]
    for _, (name, command) in itertools.product(range(options.rounds), commands.items()):
        out.unlink(missing_ok=True)
        started = time.perf_counter()
        _, status, used = os.wait4(subprocess.Popen(command).pid, 0)
        if status:
            sys.exit(f"{name} failed")
        seconds, peak = time.perf_counter() - started, used.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        print(f"{name:7}{seconds:7.2f} s, {used.ru_utime + used.ru_stime:6.1f} s of CPU, peak {peak / 2**30:.2f} GiB")


def main() -> None:
    measures = {measure.__name__: measure for measure in (scores, tune, outliers, speed)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("data", type=Path)
    parser.add_argument("--run", default="airborne")
    parser.add_argument("--pdal", help="PDAL's program; without it, SMRF is left out")
    parser.add_argument("--density", type=float, help="score copies that are like an old scan of so many points per m²")
    parser.add_argument("--minutes", type=float, default=2)
    parser.add_argument("--copies", type=int, default=25)
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        measures[options.measure](options, Path(folder))


if __name__ == "__main__":
    main()
