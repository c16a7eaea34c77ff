"""Every setting, with its type, range and default. `None` means "derive it from the data"."""

import difflib
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal

import pydantic
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from pb_jax.errors import InputError

Fraction = Annotated[float, Field(ge=0, le=1)]
Share = Annotated[float, Field(ge=0, lt=1)]
Capacity = Annotated[int, Field(gt=0, lt=2**24)]  # row numbers stay exact in float32


def _as_tuple(value: Any) -> Any:
    """Lets `a,b` and a single value stand for a tuple."""
    if isinstance(value, str):
        return [part.strip() for part in value.split(",") if part.strip()]
    return [value] if isinstance(value, int | float) else value


_Listed = pydantic.BeforeValidator(_as_tuple)
PerLevel = Annotated[tuple[PositiveInt, ...], _Listed]  # one value stands for all levels


def per_level(values: tuple, levels: int) -> tuple:
    return values * levels if len(values) == 1 else values


class _Section(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class DataSettings(_Section):
    classes: tuple[str, ...] | None = None  # each "name=code,code"
    features: Annotated[tuple[str, ...], _Listed, Field(min_length=1)] | None = None
    scaling: tuple[tuple[str, float, PositiveFloat], ...] | None = None  # (field, mean, deviation)
    grid: Annotated[float, Field(ge=1e-4)] | None = None  # metres
    layers: Annotated[int, Field(ge=1, le=8)] | None = None  # flat cells in each cube of the grid
    subsample: bool = True  # off: every raw point is kept, and the grid is only a length scale
    normal_neighbors: Annotated[int, Field(ge=3, le=128)] = 10
    boundary_neighbors: Annotated[int, Field(ge=2, le=128)] = 4  # the point itself included
    boundary_on: Literal["grid", "raw"] = "grid"
    zero_boundary_direction: bool = False
    holdout: Annotated[tuple[str, ...], _Listed] | None = None  # groups of a prepared data set that validate
    score_absent: bool = False  # a class that the truth lacks counts in mIoU as zero, as on SemanticKITTI


class CropSettings(_Section):
    shape: Literal["cylinder", "sphere", "column"] = "cylinder"
    radius: PositiveFloat | None = None  # metres; half the side of a column
    max_points: PositiveInt | None = None
    resample: bool = False  # draw exactly max_points at random, instead of keeping the nearest
    keep: Literal["nearest", "random"] = "nearest"  # which points a training crop above max_points keeps
    voxels: bool = False  # one random point in each cell of the grid, after augmentation; MinkUNet always has it
    balance: Fraction = 1.0  # 0: centres spread evenly in space; 1: evenly over the classes


class BatchSettings(_Section):
    packs: PositiveInt | None = None  # in a step, over all devices; default: one for each device and part
    accumulate: PositiveInt = 1  # parts of a step, run one after another to save memory
    crops: PositiveFloat | None = None  # average crops in a pack, from which the capacities are measured
    whole: Fraction = 0.5  # the share of neighbourhoods that the measured table widths leave uncut
    capacities: Annotated[tuple[Capacity, ...], _Listed] | None = None  # points in a pack, per level
    neighbors: Annotated[tuple[PositiveInt, ...], _Listed] | None = None  # table width, per level


class AugmentSettings(_Section):
    rotate: bool = True
    flip: bool = True
    scale: Share = 0.1  # each axis by a factor within 1 ± scale
    isotropic: bool = False  # one factor for all axes
    tilt: Annotated[float, Field(ge=0, le=45)] = 0.0  # degrees, about x and about y
    jitter: NonNegativeFloat = 0.001  # metres
    elastic: tuple[tuple[PositiveFloat, NonNegativeFloat], ...] = ()  # (cell in metres, gain)
    slope: NonNegativeFloat | None = None  # the steepest gradient that half of the crops are sheared by
    lower: Fraction | None = None  # the chance that a crop's tall objects are brought down
    pitch: Fraction | None = None  # the chance that they are folded into ridges
    banks: Fraction | None = None  # the chance that an embankment or a cutting runs through it
    houses: Fraction | None = None  # the chance that a generated house is put on its ground
    yards: Fraction | None = None  # the chance of generated sheds and fences
    thin_probability: Fraction | None = None
    thin_shares: tuple[Share, Share] = (0.0, 0.6)  # least and most of the points that a thinned crop loses
    mix: Fraction = 0.0  # the chance that a crop is two, overlaid
    contrast: Fraction = 0.0  # the chance that colours are stretched
    colour_shift: Fraction = 0.0
    colour_noise: Fraction = 0.0
    hue: bool = False
    drop: Annotated[tuple[str, ...], _Listed] = ("rgb", "intensity")  # features zeroed in some crops
    drop_probability: Fraction = 0.2


class ModelSettings(_Section):
    backbone: Literal["kpconv", "kpconv_deform", "pointnet2", "point_transformer", "ptv2", "minkunet"] = "kpconv"
    width: Annotated[int, Field(ge=4, multiple_of=4)] = 32  # 128 is the published size of every backbone
    levels: Annotated[int, Field(ge=2, le=8)] = 5
    blocks: PerLevel = (1,)  # in the encoder, on each level above 0
    decoder_blocks: NonNegativeInt = 1  # on each level; Point Transformers and MinkUNet
    decoder_widths: Annotated[PerLevel, Field(min_length=1)] = (96, 96, 128, 128)  # MinkUNet's, at width 128
    stem: Literal[3, 5] = 3  # the side of MinkUNet's first kernel
    drop_path: Share = 0.0  # the Point Transformers' stochastic depth
    block_relu: bool = True  # the ReLU that ends a Point Transformer block
    point_stem: bool = True  # KPConv's first layer also sees each point's own features, unblended
    light_streams: bool = True  # the boundary and direction heads share one narrow decoder
    retro: bool = False
    streams: Annotated[tuple[Literal["boundary", "direction"], ...], _Listed] = ("boundary", "direction")
    upsampling: Literal["standard", "nearest"] = "standard"
    guided_levels: Annotated[tuple[NonNegativeInt, ...], _Listed] = (0,)  # fine levels that GFP fills
    alpha: NonNegativeFloat = 1.0
    r: PositiveFloat | None = None  # metres at level 0, doubling with each level
    k: Annotated[int, Field(ge=1, le=64)] = 8
    normalize_directions: bool = True
    precision: Literal["float32", "bfloat16"] = "float32"  # of features; all else stays float32
    remat: bool = False  # recompute blocks in the backward pass instead of storing them

    @property
    def boundary(self) -> bool:
        return "boundary" in self.streams

    @property
    def direction(self) -> bool:
        return "direction" in self.streams

    @property
    def guided(self) -> tuple[int, ...]:
        """The levels that guided propagation fills: none without both streams."""
        return self.guided_levels if self.boundary and self.direction else ()


class RetroSettings(_Section):
    width: PositiveInt = 32
    heads: PositiveInt = 4
    k: PerLevel = (12,)
    rates: PerLevel = (1,)  # Retro-FPN sees one in so many points of a level; all of level 0
    weights: Annotated[tuple[NonNegativeFloat, ...], _Listed] = (1.0,)  # of each level's cross entropy
    height: PositiveInt | None = None  # how many levels are refined; default: all
    head_norm: bool = False


class LossSettings(_Section):
    beta: Fraction = 0.6
    lambda1: NonNegativeFloat = 3.0
    lambda2: NonNegativeFloat = 0.3
    jaccard: NonNegativeFloat = 1.0  # the weight of one minus the soft mIoU
    balance: Fraction = 0.35  # a class weighs its share of the points to the power −balance
    class_weights: Annotated[tuple[NonNegativeFloat, ...], _Listed] | None = None


class OptimizerSettings(_Section):
    name: Literal["adamw", "adam", "sgd"] = "adamw"
    learning_rate: PositiveFloat = 0.01
    momentum: Share = 0.9
    nesterov: bool = False
    beta2: Share = 0.99  # of adam and adamw
    offset_rate: PositiveFloat = 0.1  # of the learning rate, for deformable KPConv's offsets
    weight_decay: NonNegativeFloat = 0.01  # decoupled with adamw, otherwise L2
    clip: PositiveFloat = 100.0  # on each gradient element
    schedule: Literal["one_cycle", "staircase", "cosine", "poly"] = "one_cycle"
    warm_up: Annotated[float, Field(gt=0, lt=1)] = 0.1  # the share of a one-cycle run in which the rate rises
    first_rate: Fraction = 0.04  # where it rises from, as a share of learning_rate
    momentum_dip: Share = 0.0  # how far momentum falls as it does
    stages: PositiveFloat = 1.0  # even stairs, or cosine restarts, in the whole run
    milestones: Annotated[tuple[Fraction, ...], _Listed] = ()  # shares of the run at which a further stair begins
    decay: Fraction = 1.0  # of the learning rate, at each stair
    norm_rate: Fraction = 0.05  # the weight of a batch in batch norm's running statistics
    norm_decay: Fraction = 1.0  # of that weight, at each stair


class TrainSettings(_Section):
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    steps: PositiveInt | None = None
    minutes: PositiveFloat | None = None  # with steps too, whichever ends first
    checkpoint_every: PositiveInt = 1000  # steps
    log_every: PositiveInt = 25  # steps
    validations: PositiveInt = 4  # evenly spaced, the last at the end
    validation_crops: PositiveInt = 200


class PredictSettings(_Section):
    max_points: PositiveInt | None = None  # in a crop; default: crop.max_points
    passes: bool = False  # with crop.voxels, every point gets a pass of its own, instead of its voxel's answer
    views: tuple[tuple[float, PositiveFloat], ...] = ()  # (degrees, scale) of each vote; default: random
    average: Literal["probabilities", "logits"] = "probabilities"


class Settings(_Section):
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

    @property
    def retro_height(self) -> int:
        return self.retro.height or self.model.levels

    @property
    def voxels(self) -> bool:
        return self.crop.voxels or self.model.backbone == "minkunet"

    @pydantic.model_validator(mode="after")
    def _consistent(self) -> "Settings":
        model = self.model
        if self.voxels and self.crop.resample:
            raise ValueError("crop.resample repeats points, so it cannot go with one point in a voxel")
        if self.augment.mix and model.backbone == "minkunet":
            raise ValueError("augment.mix would put two points in one of MinkUNet's voxels")
        if self.predict.passes and (not self.crop.voxels or model.backbone == "minkunet"):
            raise ValueError("predict.passes needs crop.voxels, and a backbone other than MinkUNet")
        if len(model.blocks) not in (1, model.levels - 1):
            raise ValueError(f"model.blocks needs one value, or one for each of the {model.levels - 1} levels above 0")
        for name in ("k", "rates", "weights"):
            if len(getattr(self.retro, name)) not in (1, model.levels):
                raise ValueError(f"retro.{name} needs one value, or one for each of the {model.levels} levels")
        if self.retro_height > model.levels or self.retro.width % self.retro.heads:
            raise ValueError("retro.height cannot exceed model.levels, and retro.heads must divide retro.width")
        if any(level >= model.levels - 1 for level in model.guided_levels):
            raise ValueError(f"model.guided_levels must be below {model.levels - 1}, the coarsest level")
        for name in ("capacities", "neighbors"):
            if (value := getattr(self.batch, name)) is not None and len(value) != model.levels:
                raise ValueError(f"batch.{name} needs one value for each of the {model.levels} levels")
        weights, classes = self.loss.class_weights, self.data.classes
        if weights and classes and len(weights) != len(classes):
            raise ValueError(f"loss.class_weights needs one value for each of the {len(classes)} classes")
        return self

    def flat(self) -> dict[str, Any]:
        """{"section.key": value}"""
        return {f"{name}.{key}": value for name, section in self.model_dump().items() for key, value in section.items()}

    def updated(self, changes: Mapping[str, Any]) -> "Settings":
        """A checked copy with `changes`, keyed as in `flat`."""
        known, tree = self.flat(), self.model_dump()
        for name, value in changes.items():
            if name not in known:
                by_key = [key for key in known if key.endswith(f".{name}")]
                close = by_key or difflib.get_close_matches(name, known, n=1)
                raise InputError(f"unknown setting {name!r}" + (f"; did you mean {close[0]}?" if close else ""))
            section, key = name.split(".")
            tree[section][key] = value
        try:
            return Settings.model_validate(tree)
        except pydantic.ValidationError as error:
            first = error.errors()[0]
            if not first["loc"]:
                raise InputError(first["msg"].removeprefix("Value error, ")) from None
            name = ".".join(map(str, first["loc"][:2]))
            raise InputError(f"setting {name} cannot be {first['input']!r}: {first['msg'].lower()}") from None

    def filled(self, values: Mapping[str, Any]) -> "Settings":
        """A copy in which those of `values` apply whose setting is still `None`."""
        own = self.flat()
        return self.updated({name: value for name, value in values.items() if own[name] is None})

    def differences(self, other: "Settings", names: Iterable[str]) -> str:
        """Those of the settings `names` that differ, in words; empty if none does."""
        ours, theirs = self.flat(), other.flat()
        return "; ".join(f"{key} is {ours[key]!r}, not {theirs[key]!r}" for key in names if ours[key] != theirs[key])


def given(value: Any) -> Any:
    """A derived setting, which the data must have filled in by now."""
    if value is None:
        raise InputError("a setting that is derived from the data is still unset")
    return value
