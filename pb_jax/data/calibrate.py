"""Measures crop size, capacities and table widths on the training scenes."""

from collections.abc import Iterator, Sequence

import numpy as np

from pb_jax.airborne.presets import is_airborne
from pb_jax.airborne.roles import check_structures, fitting_structures
from pb_jax.config import AugmentSettings, Settings, given
from pb_jax.data.centres import Centres
from pb_jax.data.crops import Crop
from pb_jax.data.features import field_scaling, spread
from pb_jax.data.pyramid import recipe_of
from pb_jax.data.sampling import draw_crop
from pb_jax.scenes.scene import Scene

# The default crop, close up and from the air: its radius in cells on a single surface, such as open ground, and
# the points that a typical one may hold. Where surfaces stack up, the radius shrinks.
_CROPS = {False: (32, 4096), True: (45, 8192)}
_MOST_POINTS = 8192
_COLUMN_POINTS = 4096  # with crop.resample
_PACK_POINTS = 12_288
_SAMPLE_CROPS = 64
_MAX_RARITY = 100
_HOUSES, _YARDS = 0.6, 0.4  # the shares of crops that get them


def starting_radius(grid: float) -> float:
    return round(_CROPS[is_airborne(grid)][0] * grid, 9)


def default_r(grid: float) -> float:
    """Guided propagation's r: the paper's 0.125 m at a 5 cm grid."""
    return round(2.5 * grid, 9)


def calibrate(settings: Settings, scenes: Sequence[Scene]) -> Settings:
    """Fills in every setting that depends on prepared scenes. The result does not depend on the seed."""
    grid = given(settings.data.grid)
    settings = settings.filled(
        {"data.scaling": field_scaling(given(settings.data.features), scenes), "model.r": default_r(grid)}
    )
    settings = settings.filled({"loss.class_weights": _class_weights(settings, scenes)})
    if settings.crop.resample:
        settings = settings.filled({"crop.max_points": _COLUMN_POINTS})
    settings = _with_structures(settings, scenes)
    derived = settings.crop.radius is None and settings.crop.max_points is None
    if settings.crop.radius is None:
        trial = settings.updated({"crop.radius": starting_radius(grid)})
        typical = np.median([len(crop) for crop in _sample_crops(trial, scenes)])
        radius = starting_radius(grid) * min(1, np.sqrt(_CROPS[is_airborne(grid)][1] / typical))
        settings = settings.filled({"crop.radius": float(f"{radius:.2g}"), "crop.max_points": _MOST_POINTS})
    if settings.batch.capacities is None or settings.batch.neighbors is None:
        recipe = recipe_of(settings)
        pyramids = [recipe.sample(crop.points) for crop in _sample_crops(settings, scenes)]
        sizes = np.array([[len(points) for points in pyramid] for pyramid in pyramids])
        crops = settings.batch.crops or round(float(np.clip(_PACK_POINTS / sizes[:, 0].mean(), 1.5, 6)), 1)
        capacities = _capacities(sizes, crops)
        widths = recipe.widths(pyramids, settings.batch.whole)
        settings = settings.filled({"batch.crops": crops, "batch.capacities": capacities, "batch.neighbors": widths})
    # A derived limit only keeps a training pack varied. In prediction it would split crops, and leave packs half empty.
    limits = ["crop.max_points", "predict.max_points"] if derived else ["crop.max_points"]
    return settings.filled(dict.fromkeys(limits, given(settings.batch.capacities)[0]))


def cut_shares(settings: Settings, scenes: Sequence[Scene]) -> tuple[float, float]:
    """The shares of crops that reach `crop.max_points`, and of level-0 neighbourhoods that overflow their table."""
    crops = [crop.points for crop in _sample_crops(settings, scenes, _SAMPLE_CROPS // 4)]
    width = given(settings.batch.neighbors)[0]
    counts = np.concatenate([recipe_of(settings).neighbor_counts(points, 0) for points in crops])
    return float(np.mean([len(points) == settings.crop.max_points for points in crops])), float(np.mean(counts > width))


def _with_structures(settings: Settings, scenes: Sequence[Scene]) -> Settings:
    """Generated structures are for airborne scans whose classes follow LAS's codes."""
    check_structures(settings)
    grid, houses, yards = given(settings.data.grid), False, False
    if is_airborne(grid) and None in (settings.augment.houses, settings.augment.yards):
        plain = settings.filled({"crop.radius": starting_radius(grid)}).model_copy(
            update={"augment": AugmentSettings()}
        )
        houses, yards = fitting_structures(settings, _sample_crops(plain, scenes, _SAMPLE_CROPS // 4))
    return settings.filled({"augment.houses": _HOUSES * houses, "augment.yards": _YARDS * yards})


def _class_weights(settings: Settings, scenes: Sequence[Scene]) -> tuple[float, ...]:
    """The commonest class weighs 1. A cap keeps a class of a few stray points from ruling the loss."""
    counts = np.ones(len(given(settings.data.classes)))
    for scene in spread(scenes):
        labels = scene.sample["label"]
        counts += np.bincount(labels + 1, minlength=len(counts) + 1)[1:] * len(scene) / len(labels)
    rarity = np.minimum(counts.max() / counts, _MAX_RARITY)
    return tuple(np.round(rarity**settings.loss.balance, 2).tolist())


def _sample_crops(settings: Settings, scenes: Sequence[Scene], count: int = _SAMPLE_CROPS) -> Iterator[Crop]:
    centres = Centres(scenes, given(settings.crop.radius), settings.crop.balance)
    rng = np.random.default_rng(0)
    for _ in range(count):
        yield draw_crop(centres, settings, rng)


def _capacities(sizes: np.ndarray, crops: float) -> tuple[int, ...]:
    """Room for `crops` average crops on level 0, and on the others for what four full packs in five need."""
    drawn = sizes[np.random.default_rng(0).integers(len(sizes), size=(256, int(np.ceil(crops))))].sum(axis=1)
    needed = np.quantile(drawn / drawn[:, :1], 0.8, axis=0) * crops * sizes[:, 0].mean()
    return tuple(int(np.ceil(round(points) / 32)) * 32 or 32 for points in needed)
