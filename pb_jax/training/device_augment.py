"""The augmentation that leaves neighbour tables valid, and so can run on the device."""

import jax
import jax.numpy as jnp
from jax import Array

from pb_jax import ops
from pb_jax.data.augment import rigid_matrices
from pb_jax.data.batch import Batch, Level, RawPoints
from pb_jax.data.features import bare
from pb_jax.data.pipeline import Pipeline


def _per_crop(key: Array, batch: Batch, count: int) -> Array:
    """Uniform numbers [B, crops, count]. Every crop has a point on the coarsest level, which bounds them."""
    return jax.random.uniform(key, (*batch.levels[-1].mask.shape, count))


def drop_features(batch: Batch, key: Array, pipeline: Pipeline) -> Batch:
    """Zero each feature in `augment.drop` in a random share of the crops."""
    settings, columns = pipeline.settings, {bare(name): own for name, own in pipeline.features.columns.items()}
    dropped = [columns[name] for name in settings.augment.drop if name in columns]
    if not dropped or not settings.augment.drop_probability:
        return batch
    draws = _per_crop(key, batch, len(dropped))

    def without(features: Array, crop: Array) -> Array:
        kept, features = (
            ops.per_pack(ops.gather, draws, crop) >= settings.augment.drop_probability,
            jnp.asarray(features),
        )
        for i, own in enumerate(dropped):
            features = features.at[..., own].multiply(kept[..., i, None])
        return features

    raw = batch.raw and batch.raw._replace(features=without(batch.raw.features, batch.raw.crop))
    return batch._replace(features=without(batch.features, batch.levels[0].crop), raw=raw)


def turn_crops(batch: Batch, key: Array, pipeline: Pipeline) -> Batch:
    """Turn and flip each crop anew, with its directions and vector features. Stored and reused batches need this."""
    matrices = rigid_matrices(_per_crop(key, batch, 2), pipeline.settings.augment)

    def turned(vectors: Array, owner: Level | RawPoints) -> Array:
        # Elementwise: a matrix product on a GPU would round coordinates to reduced precision.
        return (ops.per_pack(ops.gather, matrices, owner.crop) * vectors[:, :, None]).sum(-1)

    def turned_features(features: Array, owner: Level | RawPoints) -> Array:
        for name, own in pipeline.features.columns.items():
            if pipeline.features.by_name[name].turns:
                features = jnp.asarray(features).at[..., own].set(turned(features[..., own], owner))
        return features

    finest, targets, raw = batch.levels[0], batch.targets, batch.raw
    assert targets is not None
    return Batch(
        tuple(level._replace(points=turned(level.points, level)) for level in batch.levels),
        turned_features(batch.features, finest),
        targets._replace(direction=turned(targets.direction, raw or finest)),
        raw and raw._replace(points=turned(raw.points, raw), features=turned_features(raw.features, raw)),
    )
