"""Small clouds, settings and comparisons that several test files use."""

from pathlib import Path

import numpy as np
from scipy.spatial.distance import cdist

from pb_jax.airborne import presets
from pb_jax.config import Draft
from pb_jax.config.defaults import ON_CELLS, ON_RAW_POINTS
from pb_jax.data.crops import Crop
from pb_jax.io import PointCloud, array_source
from pb_jax.models.backbones import builtin_backbones
from pb_jax.models.experiment import Experiment
from pb_jax.scenes.prepare import write_scene
from pb_jax.scenes.scene import Scene

ROOT = Path(__file__).parents[1]
CLASSES = {"ground": 2, "building": 6, "vegetation": [5, 3]}
# A network that compiles in seconds.
TINY_NETWORK = {"model.width": 8, "model.levels": 2, "batch.neighbors": (8, 8), "batch.crops": 2}
TINY = TINY_NETWORK | {"optimizer.name": "adamw"}  # Muon takes ten seconds to compile
BACKBONES = tuple(sorted(builtin_backbones()))
# Changes for `village_draft`: the default model, and each backbone on cells.
MODELS = {"raw": {"raw": True}} | {name: {"model__backbone": name} for name in BACKBONES}


def sets(changes):
    return [part for key, value in changes.items() for part in ("--set", f"{key}={value}")]


def reference(name):
    return dict(np.load(ROOT / "tests" / "reference" / f"{name}.npz"))


def error(ours, theirs):
    return np.linalg.norm(np.asarray(ours, np.float64) - theirs) / np.linalg.norm(theirs)


def padded(array, rows, fill=0):
    return np.concatenate([array, np.full((rows, *array.shape[1:]), fill, array.dtype)])


def padded_table(table, sources, rows):
    """For sources that get `rows` rows of padding too."""
    return padded(np.where(table < sources, table, sources + rows), rows, sources + rows)


def true_targets(points, labels, differ, neighbors, reach):
    """Each point's boundary flag, direction and whether it has one, from all distances."""
    distances, known = cdist(points, points), labels >= 0
    to_other = np.where(differ[labels[:, None], labels] & known[:, None] & known, distances, np.inf)
    nearest, near = to_other.min(axis=1), to_other.min(axis=1) <= reach
    directions = (points - points[to_other.argmin(axis=1)]) / nearest[:, None] * near[:, None]
    return near & (nearest <= np.sort(distances)[:, neighbors - 1]), directions, near


def village(seed=0, points=6000, side=30.0):
    """Ground, a flat roof and a tree, at centimetre resolution, with a few points of code 9."""
    rng = np.random.default_rng(seed)
    xy = rng.uniform(0, side, (points, 2))
    house, tree = rng.uniform(0.2, 0.3, 2) * side, rng.uniform(0.7, 0.8, 2) * side
    roof, crown = (np.abs(xy - house) < side / 6).all(axis=1), np.linalg.norm(xy - tree, axis=1) < side / 6
    z = rng.normal(0, 0.02, points) + 4 * roof + crown * rng.uniform(1, 7, points)
    label = np.select([roof, crown & (z > 2), crown, xy[:, 0] < 0.3], [6, 5, 3, 9], 2).astype(np.uint8)
    intensity = (rng.normal(500, 80, points) + 200 * roof).astype(np.uint16)
    return PointCloud(np.column_stack([xy, z]).round(2), {"label": label, "intensity": intensity})


_VILLAGE = {
    "data.preset": "airborne",
    "data.classes": ("ground=2", "building=6", "vegetation=5,3"),
    "data.grid": 0.5,
    "data.layers": 1,
    "crop.radius": 6.0,
    "augment.thin_probability": 0,
    "augment.densities": (0.5, 20.0),
}
_KPCONV_ON_CELLS = ON_CELLS | {
    "data.features": ("one", "height", "intensity", "normal"),
    "data.boundary_on": "grid",
    "model.backbone": "kpconv",
    "model.raw_points": False,
    "model.direction_head": "linear",
}
_EDGEMAX_ON_RAW_POINTS = ON_RAW_POINTS | {"data.features": ("elevation", "intensity"), "model.raw_points": True}


def village_draft(raw=False, **changes):
    """A tiny KPConv that labels cells, or with `raw` a tiny default model: edgemax, on raw points."""
    base = (_EDGEMAX_ON_RAW_POINTS if raw else _KPCONV_ON_CELLS) | _VILLAGE | TINY
    return Draft.of(base | {name.replace("__", "."): value for name, value in changes.items()})


def village_experiment(**changes):
    """With stand-ins for the settings that are measured on scenes."""
    return Experiment(village_draft(**changes).filled_from_others().provisional)


def preparation_of(experiment):
    return experiment.pipeline.features.preparation(labelled=True)


def scene_of(cloud, experiment, folder):
    write_scene(array_source(cloud), preparation_of(experiment), folder)
    return Scene(folder, "cloud")


def calibrated_village(folder, cloud=None, **changes):
    scene = scene_of(cloud or village(), village_experiment(**changes), folder / "scene")
    settings = presets.calibrated(village_draft(**changes), [scene], lambda trial: Experiment(trial).pipeline)
    return scene, Experiment(settings)


def central_crop(cloud, experiment, folder, radius=12.0):
    scene = scene_of(cloud, experiment, folder)
    return Crop.cut(
        scene, *scene.within(scene.extent / 2, radius, "cylinder"), scene.extent / 2, np.eye(3), experiment.pipeline
    )


def level_field(side=30):
    """Coloured ground at z = 0, with six points on a square metre."""
    xy = np.random.default_rng(0).uniform(0, side, (6 * side**2, 2))
    colours = dict.fromkeys(("red", "green", "blue"), np.full(len(xy), 200, np.uint8))
    return PointCloud(np.pad(xy, ((0, 0), (0, 1))), {"label": np.full(len(xy), 2)} | colours)
