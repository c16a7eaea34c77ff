"""Measures the settings that depend on prepared scenes: scaling, class weights, crop size and batch shapes."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pb_jax.config import Draft, Settings
from pb_jax.data.centres import Centres
from pb_jax.data.crops import Crop
from pb_jax.data.pipeline import Pipeline
from pb_jax.data.sampling import draw_crop
from pb_jax.scenes.scene import Scene

_MOST_POINTS = 8192
_COLUMN_POINTS = 4096  # with crop.resample
_PACK_POINTS = 12_288
_TILE_CELLS = 2**17  # in prediction, with model.raw_points
_SAMPLE_CROPS = 64
_SAMPLED_SCENES = 256
_MAX_RARITY = 100


class CropSize(NamedTuple):
    """The size of a crop whose radius is not stated."""

    cells: int  # its radius on a single surface, such as a floor
    points: int  # the most that a typical one may hold; where surfaces stack up, the radius shrinks

    def radius(self, grid: float) -> float:
        """Return the radius in metres, before it shrinks."""
        return round(self.cells * grid, 9)


def calibrate(
    draft: Draft, scenes: Sequence[Scene], pipeline_of: Callable[[Settings], Pipeline], size: CropSize
) -> Settings:
    """Fill in every setting that is still unset. The result does not depend on the seed."""
    some = scenes[:: -(-len(scenes) // _SAMPLED_SCENES)]
    fields = [field for own in pipeline_of(draft.provisional).features.plain.values() for field in own]
    weights = _class_weights(draft.provisional, some)
    draft = draft.filled({"data.scaling": [_scaling(name, some) for name in fields], "loss.class_weights": weights})
    if draft.provisional.crop.resample:
        draft = draft.filled({"crop.max_points": _COLUMN_POINTS})
    raw = draft.provisional.model.raw_points
    if raw:
        draft = draft.filled({"predict.max_points": _TILE_CELLS})
    derived = {"crop.radius", "crop.max_points"} <= draft.unset
    if "crop.radius" in draft.unset:
        radius = size.radius(draft.provisional.data.grid)
        trial = pipeline_of(draft.provisional.updated({"crop.radius": radius}))
        radius *= min(1, np.sqrt(size.points / np.median([len(crop) for crop in sample_crops(trial, scenes)])))
        draft = draft.filled(
            {"crop.radius": float(f"{radius:.2g}"), "crop.max_points": size.points if raw else _MOST_POINTS}
        )
    if draft.unset & {"batch.capacities", "batch.neighbors"}:
        trial = pipeline_of(draft.provisional)
        pyramids = [trial.recipe.sample(crop.points) for crop in sample_crops(trial, scenes)]
        sizes = np.array([[len(points) for points in pyramid] for pyramid in pyramids])
        draft = draft.filled(
            {"batch.crops": round(float(np.clip(_PACK_POINTS * (0.75 if raw else 1) / sizes[:, 0].mean(), 1.5, 6)), 1)}
        )
        batch = draft.provisional.batch
        widths = trial.recipe.widths(pyramids, batch.whole)
        draft = draft.filled({"batch.capacities": _capacities(sizes, batch.crops), "batch.neighbors": widths})
    # A derived limit only keeps a training pack varied. In prediction it would split crops, and leave packs half empty.
    limits = ["crop.max_points", "predict.max_points"] if derived else ["crop.max_points"]
    return draft.filled(dict.fromkeys(limits, draft.provisional.batch.capacities[0])).resolved()


def sample_crops(pipeline: Pipeline, scenes: Sequence[Scene], count: int = _SAMPLE_CROPS) -> Iterator[Crop]:
    """Yield `count` training crops, the same ones whatever the run's seed."""
    centres, rng = Centres(scenes, pipeline.settings.crop), np.random.default_rng(0)
    return (draw_crop(centres, pipeline, rng) for _ in range(count))


def cut_shares(pipeline: Pipeline, scenes: Sequence[Scene]) -> tuple[float, float]:
    """Return the shares of crops that reach `crop.max_points`, and of finest neighbourhoods that overflow."""
    settings, crops = pipeline.settings, [crop.points for crop in sample_crops(pipeline, scenes, _SAMPLE_CROPS // 4)]
    counts = np.concatenate([pipeline.recipe.neighbor_counts(points, 0) for points in crops])
    full = np.mean([len(points) == settings.crop.max_points for points in crops])
    return float(full), float(np.mean(counts > settings.batch.neighbors[0]))


def _scaling(field: str, scenes: Sequence[Scene]) -> tuple[str, float, float]:
    carrying = [scene for scene in scenes if scene.gaps.get(field) != scene.points] or scenes
    values = np.concatenate([scene.field(scene.sample, field) for scene in carrying], dtype=np.float64)
    return field, float(values.mean()), float(values.std()) or 1.0


def _class_weights(settings: Settings, scenes: Sequence[Scene]) -> tuple[float, ...]:
    """The commonest class weighs 1. A cap keeps a class of a few stray points from ruling the loss."""
    counts = np.ones(len(settings.data.classes))
    for scene in scenes:
        labels = scene.sample["label"]
        counts += np.bincount(labels + 1, minlength=len(counts) + 1)[1 : len(counts) + 1] * len(scene) / len(labels)
    rarity = np.minimum(counts.max() / counts, _MAX_RARITY)
    return tuple(np.round(rarity**settings.loss.balance, 2).tolist())


def _capacities(sizes: np.ndarray, crops: float) -> tuple[int, ...]:
    """Room for `crops` average crops on level 0, and on the others for what four full packs in five need."""
    drawn = sizes[np.random.default_rng(0).integers(len(sizes), size=(256, int(np.ceil(crops))))].sum(axis=1)
    needed = np.quantile(drawn / drawn[:, :1], 0.8, axis=0) * crops * sizes[:, 0].mean()
    return tuple(int(np.ceil(round(points) / 32)) * 32 or 32 for points in needed)
