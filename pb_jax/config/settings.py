"""The type and range of every setting.

The values here are those of the papers' recipes, with nothing that pb-jax adds; `defaults.py` has ours, and lists
the derived ones, whose value here only stands in until the data decide. A backbone and the airborne parts declare
further settings of their own, which a section holds as extra fields. The comment beside or above a setting is its
description in docs/settings.md.
"""

import difflib
from collections.abc import Collection, Mapping
from typing import Annotated, Any, Literal

import pydantic
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from pb_jax.config.classes import ClassTable
from pb_jax.errors import InputError

Fraction = Annotated[float, Field(ge=0, le=1)]
Share = Annotated[float, Field(ge=0, lt=1)]
Capacity = Annotated[int, Field(gt=0, lt=2**24)]  # row numbers stay exact in float32


def _as_tuple(value: Any) -> Any:
    """Lets `a,b` and a single value stand for a tuple."""
    if isinstance(value, str):
        return [part.strip() for part in value.split(",") if part.strip()]
    return [value] if isinstance(value, int | float) else value


def _as_table(value: Any) -> ClassTable:
    return value if isinstance(value, ClassTable) else ClassTable.parse(_ENTRIES.validate_python(value))


_ENTRIES = pydantic.TypeAdapter(tuple[str, ...])
_Listed = pydantic.BeforeValidator(_as_tuple)
PerLevel = Annotated[tuple[PositiveInt, ...], _Listed, Field(min_length=1)]  # one value stands for all levels
Names = Annotated[tuple[Annotated[str, pydantic.AfterValidator(str.lower)], ...], _Listed]
Classes = Annotated[ClassTable, pydantic.PlainValidator(_as_table), pydantic.PlainSerializer(lambda own: own.entries)]


def per_level(values: tuple, levels: int) -> tuple:
    """Repeat a single value for each of `levels` levels. Longer tuples are returned as they are."""
    return values * levels if len(values) == 1 else values


class _Section(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(frozen=True, extra="allow", allow_inf_nan=False)


class DataSettings(_Section):
    """How clouds become scenes, and what the network sees of them."""

    # The kind of scan that other defaults are chosen for: "airborne" if the typical cloud is at least 10 m wide and its
    # points are at least 8 cm apart.
    preset: Literal["generic", "airborne"] = "generic"
    # The classes and their codes, as in `--class`. Derived: a class for each code present.
    classes: Classes = ClassTable.parse(["a=0", "b=1"])
    # The inputs of the network. Derived: `elevation`, and those of `rgb`, `intensity` and `echoes` that every cloud
    # carries. A model of cells also gets `one` and `shape`, and an airborne model of raw points gets `climb`.
    features: Annotated[Names, Field(min_length=1)] = ("one", "rgb")
    # Pairs of (field, count) for the features that are fields of several channels.
    channels: tuple[tuple[str, PositiveInt], ...] = ()
    # The (field, mean, deviation) of each feature that is a plain field of the cloud.
    scaling: tuple[tuple[str, float, PositiveFloat], ...] = ()
    grid: Annotated[float, Field(ge=1e-4)] = 0.05  # The side of a cell, in metres. Derived from the point spacing.
    # How many flat cells each cube of the grid is cut into, which keeps low plants apart from the ground.
    layers: Annotated[int, Field(ge=1, le=8)] = 1
    subsample: bool = True  # Whether preparation keeps one point in each cell. If not, it keeps every raw point.
    normal_neighbors: Annotated[int, Field(ge=3, le=128)] = 10  # How many nearest points a normal is fitted to.
    # A point is on a boundary if one of this many nearest points, itself included, has another label.
    boundary_neighbors: Annotated[int, Field(ge=2, le=128)] = 4
    # Where boundaries are found: among the cells, among the raw points, or in each crop after augmentation.
    boundary_on: Literal["grid", "raw", "crop"] = "grid"
    # If boundaries are found in each crop, directions are learnt within this many cells of another label.
    direction_reach: Annotated[float, Field(gt=0, le=16)] = 1.25
    # Whether boundary points have zero as their direction target, as in the authors' code.
    zero_boundary_direction: bool = False
    # The groups of a data set that validate instead of train. Derived: the data set's own choice.
    holdout: Annotated[tuple[str, ...], _Listed] = ()
    score_absent: bool = False  # Whether a class that the truth lacks counts in mIoU as zero, as on SemanticKITTI.


class CropSettings(_Section):
    """The pieces of a scene that the network sees at a time."""

    shape: Literal["cylinder", "sphere", "column"] = "cylinder"  # The shape of a crop. A column is square.
    # What a training crop turns about and is measured from: a random point, or the middle of its cloud.
    centre: Literal["random", "scene"] = "random"
    # A crop's radius in metres, or half the side of a column. Derived: 30 to 45 cells, or less in crowded clouds.
    radius: PositiveFloat = 1.0
    max_points: PositiveInt = 2**24  # The most cells in a crop.
    resample: bool = False  # Whether to draw exactly `crop.max_points` at random, as PointNet++ does.
    # Which points a training crop keeps if it has more than `crop.max_points`.
    keep: Literal["nearest", "random"] = "nearest"
    voxels: bool = False  # Whether to keep one random point in each cell, after augmentation. MinkUNet always does.
    balance: Fraction = 0.0  # At 0, crops are centred evenly in space. At 1, each class gets as many as any other.
    cloud_balance: Fraction = 0.0  # At 0, a larger cloud gets more crops. At 1, each cloud gets as many as any other.


class BatchSettings(_Section):
    """How crops are packed into batches of a fixed shape."""

    packs: PositiveInt = 1  # The packs in a step, over all devices. Derived: `batch.accumulate` for each device.
    accumulate: PositiveInt = 1  # The parts of a step, which run one after another to save memory.
    # How many average crops fit into a pack. Lower it if memory runs out. Derived: from 1.5 to 6.
    crops: PositiveFloat = 1.0
    # The share of neighbourhoods that fit whole into KPConv's tables. The others keep their nearest points.
    whole: Fraction = 0.5
    capacities: Annotated[tuple[Capacity, ...], _Listed] = ()  # The points in a pack, for each level.
    # The width of the neighbour table, for each level. MinkUNet has no use for it.
    neighbors: Annotated[tuple[PositiveInt, ...], _Listed] = ()
    # How many steps each batch serves, turned anew for each. Derived: 1 to 5, so that the cores keep up with a GPU.
    reuse: Annotated[int, Field(ge=1, le=16)] = 1
    raw_share: PositiveFloat = 0.75  # With `model.raw_points`, how many raw points a pack holds for each of its cells.


class AugmentSettings(_Section):
    """Random changes to training crops."""

    rotate: bool = True  # Whether crops are turned about z.
    flip: bool = True  # Whether half of the crops are mirrored.
    scale: Share = 0.1  # Each axis is scaled by a factor within 1 ± this.
    isotropic: bool = False  # Whether all axes are scaled by one factor.
    tilt: Annotated[float, Field(ge=0, le=45)] = 0.0  # The greatest turn about x and about y, in degrees.
    jitter: NonNegativeFloat = 0.001  # The deviation of the noise on each point, in metres.
    # Pairs of (cell in metres, gain), each of which adds a smooth distortion.
    elastic: tuple[tuple[PositiveFloat, NonNegativeFloat], ...] = ()
    thin_probability: Fraction = 0.0  # The chance that a crop is thinned.
    # With `model.raw_points`, the least and the most points on a square of the grid. A crop is thinned to between the
    # two, and never has more.
    densities: tuple[PositiveFloat, PositiveFloat] = (4.0, 64.0)
    # With `model.raw_points`, the chance that a cloud goes on past its edges as its mirror image.
    mirror: Fraction = 0.0
    # For a model of cells, the least and the greatest share of its points that a thinned crop loses.
    thin_shares: tuple[Share, Share] = (0.0, 0.6)
    mix: Fraction = 0.0  # The chance that two crops are overlaid (Mix3D).
    contrast: Fraction = 0.0  # The chance that colours are stretched.
    colour_shift: Fraction = 0.0  # The greatest offset of the colours.
    colour_noise: Fraction = 0.0  # The deviation of the noise on each colour value.
    hue: bool = False  # Whether the hue is changed at random.
    # The features that are zeroed in some crops, so that the model also labels clouds that lack them.
    drop: Names = ("rgb", "intensity")
    drop_probability: Fraction = 0.2  # The chance that each of `augment.drop` is zeroed in a crop.


class ModelSettings(_Section):
    """The backbone, and the methods on top of it."""

    backbone: str = "kpconv"  # A built-in name, or "package.module:Name" for a backbone of your own.
    levels: Annotated[int, Field(ge=2, le=8)] = 5  # The number of levels in the point pyramid.
    # Whether the features of cells are carried on to the raw points, and the streams run there. Derived: on for the
    # default backbone, unless a feature or another setting needs a model of cells.
    raw_points: bool = False
    # Whether a direction is a linear layer's output, or a weighted sum of the offsets to a point's neighbours.
    direction_head: Literal["linear", "vector"] = "linear"
    # For a model of cells, whether the boundary and direction heads share one narrow decoder.
    light_streams: bool = False
    retro: bool = False  # Whether Retro-FPN takes the place of the semantic head.
    # The streams besides the semantic one. Guided propagation needs both.
    streams: Annotated[tuple[Literal["boundary", "direction"], ...], _Listed] = ("boundary", "direction")
    # How levels without guidance are filled: in the backbone's own way, or from the nearest coarse point.
    upsampling: Literal["standard", "nearest"] = "standard"
    # The fine levels that guided propagation fills. Leave it empty for none.
    guided_levels: Annotated[tuple[NonNegativeInt, ...], _Listed] = (0,)
    alpha: NonNegativeFloat = 1.0  # The weight α of the direction term in guided propagation.
    # The length r of guided propagation, in metres at level 0. Derived: 1 cell on raw points, and else 2.5.
    r: PositiveFloat = 0.125
    k: Annotated[int, Field(ge=1, le=64)] = 8  # How many coarse points guided propagation reads.
    # Whether directions are made unit vectors. If not, a direction's length scales its pull.
    normalize_directions: bool = True

    @property
    def boundary(self) -> bool:
        """Whether the boundary stream is on."""
        return "boundary" in self.streams

    @property
    def direction(self) -> bool:
        """Whether the direction stream is on."""
        return "direction" in self.streams

    @property
    def guided(self) -> tuple[int, ...]:
        """The levels that guided propagation fills: none without both streams."""
        return self.guided_levels if self.boundary and self.direction else ()


class RetroSettings(_Section):
    """The size of Retro-FPN."""

    width: PositiveInt = 32  # The number of channels, C.
    heads: PositiveInt = 4  # The number of attention heads, G.
    k: PerLevel = (12,)  # How many points each point attends to, for each level.
    rates: PerLevel = (1,)  # For each level, Retro-FPN sees one in so many points. It sees all of level 0.
    weights: Annotated[tuple[NonNegativeFloat, ...], _Listed] = (1.0,)  # The weight of each level's cross entropy.
    height: PositiveInt = 1  # How many levels are refined. Derived: all.
    head_norm: bool = False  # Whether batch norm comes before each level's head.


class LossSettings(_Section):
    """The weights of the loss's terms and classes."""

    beta: Fraction = 0.6  # The weight β of boundary points in the boundary loss. The others weigh 1 − β.
    lambda1: NonNegativeFloat = 3.0  # The weight of the boundary loss.
    lambda2: NonNegativeFloat = 0.3  # The weight of the direction loss.
    jaccard: NonNegativeFloat = 0.0  # The weight of one minus the soft mIoU.
    balance: Fraction = 0.0  # A class weighs its rarity, capped at 100, to this power.
    # A weight for each class. Derived from `loss.balance`.
    class_weights: Annotated[tuple[NonNegativeFloat, ...], _Listed] = ()


class OptimizerSettings(_Section):
    """The optimizer and its schedule."""

    # Derived: "muon" for the default backbone, and else "adamw".
    name: Literal["adamw", "adam", "sgd", "muon"] = "adamw"
    learning_rate: PositiveFloat = 0.01  # The highest learning rate of the schedule.
    momentum: Share = 0.9  # The momentum of SGD, or Adam's β1.
    nesterov: bool = False  # Whether SGD and Adam use Nesterov's momentum.
    beta2: Share = 0.99  # Adam's β2.
    offset_rate: PositiveFloat = 0.1  # The share of the learning rate that deformable KPConv's offsets get.
    weight_decay: NonNegativeFloat = 0.01  # It is decoupled with AdamW and Muon, and else an L2 penalty.
    # The limit on each element of the gradient. Muon limits the gradient's norm to 1 instead.
    clip: PositiveFloat = 100.0
    schedule: Literal["one_cycle", "staircase", "cosine", "poly"] = "one_cycle"  # The course of the learning rate.
    warm_up: Annotated[float, Field(gt=0, lt=1)] = 0.1  # The share of a one-cycle run in which the rate rises.
    first_rate: Fraction = 0.04  # Where it rises from, as a share of `optimizer.learning_rate`.
    momentum_dip: Share = 0.0  # How far the momentum falls while the rate rises.
    stages: PositiveFloat = 1.0  # The number of even stairs, or of cosine restarts, in the whole run.
    milestones: Annotated[tuple[Fraction, ...], _Listed] = ()  # The shares of the run at which a further stair begins.
    decay: Fraction = 1.0  # The factor on the learning rate at each stair.
    norm_rate: Fraction = 0.05  # The weight of a batch in batch norm's running statistics.
    norm_decay: Fraction = 1.0  # The factor on that weight at each stair.
    # Whether batch norm uses its running statistics in training too, and leaves them as they are.
    freeze_norm: bool = False


class TrainSettings(_Section):
    """How long a run is, and how often it logs, validates and saves."""

    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0  # The seed of the first weights and of all batches.
    # The length of the run in steps. It is 3,000 if `train.minutes` is not given either.
    steps: PositiveInt | None = None
    # The length of the run by the clock, from the start of the command. With steps too, the first to end counts.
    minutes: PositiveFloat | None = None
    checkpoint_every: PositiveInt = 1000  # The number of steps between checkpoints.
    log_every: PositiveInt = 25  # The number of steps between lines of the log.
    validations: PositiveInt = 4  # The number of validations. They are evenly spaced, and the last is at the end.
    validation_crops: PositiveInt = 200  # A validation scores the raw points under about this many fixed crops.


class PredictSettings(_Section):
    """How a cloud is covered and its votes are averaged."""

    # The most cells that the network sees at once. Derived: 131,072 on raw points, and else a crop or a pack.
    max_points: PositiveInt = 2**24
    # With `crop.voxels`, whether every point gets a pass of its own instead of its voxel's answer.
    passes: bool = False
    # Pairs of (degrees, scale), one for each vote. Without any, votes are augmented at random.
    views: tuple[tuple[float, PositiveFloat], ...] = ()
    # With `model.raw_points`, the points of a cell are labelled one by one if its confidence is below this.
    refine_below: Fraction = 0.97
    margin: PositiveInt = 1  # With `model.raw_points`, the context around a tile, in blocks of 16 cells.
    # With `model.raw_points`, whether vegetation is written as 3, 4 or 5 and noise as 7 or 18, by the height above the
    # predicted ground.
    asprs: bool = False
    # What a model of cells averages over its crops and votes.
    average: Literal["probabilities", "logits"] = "probabilities"


class Settings(_Section):
    """The complete settings of a run. A `Draft` holds them while some are still to be derived."""

    data: DataSettings = DataSettings()
    crop: CropSettings = CropSettings()
    batch: BatchSettings = BatchSettings()
    augment: AugmentSettings = AugmentSettings()
    model: ModelSettings = ModelSettings()
    retro: RetroSettings = RetroSettings()
    loss: LossSettings = LossSettings()
    optimizer: OptimizerSettings = OptimizerSettings()
    train: TrainSettings = TrainSettings()
    predict: PredictSettings = PredictSettings()

    @pydantic.model_validator(mode="after")
    def _consistent(self) -> "Settings":
        model = self.model
        for name in ("k", "rates", "weights"):
            if len(getattr(self.retro, name)) not in (1, model.levels):
                raise InputError(f"retro.{name} needs one value, or one for each of the {model.levels} levels")
        if self.retro.height > model.levels or self.retro.width % self.retro.heads:
            raise InputError("retro.height cannot exceed model.levels, and retro.heads must divide retro.width")
        if any(level >= model.levels - 1 for level in model.guided_levels):
            raise InputError(f"model.guided_levels must be below {model.levels - 1}, the coarsest level")
        for name in ("capacities", "neighbors"):
            if len(getattr(self.batch, name)) not in (0, model.levels):
                raise InputError(f"batch.{name} needs one value for each of the {model.levels} levels")
        return self

    def flat(self) -> dict[str, Any]:
        """Return every setting under a name such as "model.levels"."""
        return flattened(self.model_dump())

    def extras(self) -> dict[str, Any]:
        """Return the settings that no section declares, such as the backbone's, under names like "model.width"."""
        return flattened({name: section.model_extra for name, section in self})

    def updated(self, changes: Mapping[str, Any]) -> "Settings":
        """Return a checked copy with `changes`, named as in `flat`. `None` removes a setting's value."""
        tree = self.model_dump()
        for name, value in changes.items():
            section, _, key = name.partition(".")
            if section not in tree or not key:
                raise unknown_setting(name, self.flat())
            tree[section].pop(key, None)
            if value is not None:
                tree[section][key] = value
        try:
            return Settings.model_validate(tree)
        except pydantic.ValidationError as error:
            raise bad_setting(".".join(map(str, error.errors()[0]["loc"][:2])), error) from None


def flattened(tree: Mapping[str, Any]) -> dict[str, Any]:
    """Turn {section: {key: value}} into {"section.key": value}."""
    flat: dict[str, Any] = {}
    for name, part in tree.items():
        flat |= {f"{name}.{key}": value for key, value in part.items()} if isinstance(part, dict) else {name: part}
    return flat


def unknown_setting(name: str, known: Collection[str]) -> InputError:
    """Return the error for a mistyped setting, with the nearest of the `known` names."""
    close = [key for key in known if key.endswith(f".{name}")] or difflib.get_close_matches(name, known, n=1)
    return InputError(f"unknown setting {name!r}" + (f"; did you mean {close[0]}?" if close else ""))


def bad_setting(name: str, error: pydantic.ValidationError) -> InputError:
    """Turn pydantic's report on the setting `name` into an error of one line."""
    first = error.errors()[0]
    if isinstance(cause := first.get("ctx", {}).get("error"), InputError):
        return cause
    return InputError(f"setting {name} cannot be {first['input']!r}: {first['msg'].lower()}")
