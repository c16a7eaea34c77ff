"""The type and range of every setting.

The values here are those of the papers' recipes, with nothing that pb-jax adds; `defaults.py` has ours. A value that is
marked "derived" only stands in until the data decide. A backbone and the airborne parts declare further settings of
their own, which a section holds as extra fields.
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

    preset: Literal["generic", "airborne"] = "generic"  # the kind of scan that unstated settings are chosen for
    classes: Classes = ClassTable.parse(["a=0", "b=1"])  # derived
    features: Annotated[Names, Field(min_length=1)] = ("one", "rgb")  # derived
    channels: tuple[tuple[str, PositiveInt], ...] = ()  # derived: (field, count) of the fields with several
    scaling: tuple[tuple[str, float, PositiveFloat], ...] = ()  # derived: (field, mean, deviation)
    grid: Annotated[float, Field(ge=1e-4)] = 0.05  # derived; metres
    layers: Annotated[int, Field(ge=1, le=8)] = 1  # flat cells in each cube of the grid
    subsample: bool = True  # off: every raw point is kept, and the grid is only a length scale
    normal_neighbors: Annotated[int, Field(ge=3, le=128)] = 10
    boundary_neighbors: Annotated[int, Field(ge=2, le=128)] = 4  # the point itself included
    boundary_on: Literal["grid", "raw", "crop"] = "grid"  # "crop": found in each crop, after augmentation
    direction_reach: Annotated[float, Field(gt=0, le=16)] = 1.25  # cells; with "crop", directions are learnt this near
    zero_boundary_direction: bool = False
    holdout: Annotated[tuple[str, ...], _Listed] = ()  # derived: groups of a data set that validate
    score_absent: bool = False  # a class that the truth lacks counts in mIoU as zero, as on SemanticKITTI


class CropSettings(_Section):
    """The pieces of a scene that the network sees at a time."""

    shape: Literal["cylinder", "sphere", "column"] = "cylinder"
    centre: Literal["random", "scene"] = "random"  # what a training crop turns about and is measured from
    radius: PositiveFloat = 1.0  # derived; metres; half the side of a column
    max_points: PositiveInt = 2**24  # derived
    resample: bool = False  # draw exactly max_points at random, instead of keeping the nearest
    keep: Literal["nearest", "random"] = "nearest"  # which points a training crop above max_points keeps
    voxels: bool = False  # one random point in each cell of the grid, after augmentation
    balance: Fraction = 0.0  # 0: centres spread evenly in space; 1: evenly over the classes
    cloud_balance: Fraction = 0.0  # 0: a cloud is drawn by its size; 1: all clouds equally often


class BatchSettings(_Section):
    """How crops are packed into batches of a fixed shape."""

    packs: PositiveInt = 1  # derived; in a step, over all devices
    accumulate: PositiveInt = 1  # parts of a step, run one after another to save memory
    crops: PositiveFloat = 1.0  # derived; average crops in a pack, from which the capacities are measured
    whole: Fraction = 0.5  # the share of neighbourhoods that the measured table widths leave uncut
    capacities: Annotated[tuple[Capacity, ...], _Listed] = ()  # derived; points in a pack, per level
    neighbors: Annotated[tuple[PositiveInt, ...], _Listed] = ()  # derived; table width, per level
    raw_share: PositiveFloat = 0.75  # with model.raw_points: the raw points in a pack, as a share of its cells


class AugmentSettings(_Section):
    """Random changes to training crops."""

    rotate: bool = True
    flip: bool = True
    scale: Share = 0.1  # each axis by a factor within 1 ± scale
    isotropic: bool = False  # one factor for all axes
    tilt: Annotated[float, Field(ge=0, le=45)] = 0.0  # degrees, about x and about y
    jitter: NonNegativeFloat = 0.001  # metres
    elastic: tuple[tuple[PositiveFloat, NonNegativeFloat], ...] = ()  # (cell in metres, gain)
    thin_probability: Fraction = 0.0
    densities: tuple[PositiveFloat, PositiveFloat] = (
        4.0,
        64.0,
    )  # with model.raw_points: points on a square of the grid
    mirror: Fraction = 0.0  # likewise: the chance that a cloud goes on past its edges as its mirror image
    thin_shares: tuple[Share, Share] = (0.0, 0.6)  # least and most of the points that a thinned crop loses
    mix: Fraction = 0.0  # the chance that a crop is two, overlaid
    contrast: Fraction = 0.0  # the chance that colours are stretched
    colour_shift: Fraction = 0.0
    colour_noise: Fraction = 0.0
    hue: bool = False
    drop: Names = ("rgb", "intensity")  # features zeroed in some crops
    drop_probability: Fraction = 0.2


class ModelSettings(_Section):
    """The backbone, and the methods on top of it."""

    backbone: str = "kpconv"  # a built-in name, or "package.module:Name"
    levels: Annotated[int, Field(ge=2, le=8)] = 5
    raw_points: bool = False  # carry the features of cells on to the raw points, and run the streams there
    direction_head: Literal["linear", "vector"] = "linear"
    light_streams: bool = False  # the boundary and direction heads share one narrow decoder
    retro: bool = False
    streams: Annotated[tuple[Literal["boundary", "direction"], ...], _Listed] = ("boundary", "direction")
    upsampling: Literal["standard", "nearest"] = "standard"
    guided_levels: Annotated[tuple[NonNegativeInt, ...], _Listed] = (0,)  # fine levels that GFP fills
    alpha: NonNegativeFloat = 1.0
    r: PositiveFloat = 0.125  # derived; metres at level 0, doubling with each level
    k: Annotated[int, Field(ge=1, le=64)] = 8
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

    width: PositiveInt = 32
    heads: PositiveInt = 4
    k: PerLevel = (12,)
    rates: PerLevel = (1,)  # Retro-FPN sees one in so many points of a level; all of level 0
    weights: Annotated[tuple[NonNegativeFloat, ...], _Listed] = (1.0,)  # of each level's cross entropy
    height: PositiveInt = 1  # derived; how many levels are refined
    head_norm: bool = False


class LossSettings(_Section):
    """The weights of the loss's terms and classes."""

    beta: Fraction = 0.6
    lambda1: NonNegativeFloat = 3.0
    lambda2: NonNegativeFloat = 0.3
    jaccard: NonNegativeFloat = 0.0  # the weight of one minus the soft mIoU
    balance: Fraction = 0.0  # a class weighs its share of the points to the power −balance
    class_weights: Annotated[tuple[NonNegativeFloat, ...], _Listed] = ()  # derived


class OptimizerSettings(_Section):
    """The optimizer and its schedule."""

    name: Literal["adamw", "adam", "sgd", "muon"] = "adamw"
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
    freeze_norm: bool = False  # normalise with the running statistics in training too, and leave them as they are


class TrainSettings(_Section):
    """How long a run is, and how often it logs, validates and saves."""

    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    steps: PositiveInt | None = None  # None: no limit; a run has at least one of the two
    minutes: PositiveFloat | None = None  # with steps too, whichever ends first
    checkpoint_every: PositiveInt = 1000  # steps
    log_every: PositiveInt = 25  # steps
    validations: PositiveInt = 4  # evenly spaced, the last at the end
    validation_crops: PositiveInt = 200


class PredictSettings(_Section):
    """How a cloud is covered and its votes are averaged."""

    max_points: PositiveInt = 2**24  # derived; in a crop
    passes: bool = False  # with crop.voxels, every point gets a pass of its own, instead of its voxel's answer
    views: tuple[tuple[float, PositiveFloat], ...] = ()  # (degrees, scale) of each vote; default: random
    refine_below: Fraction = 0.97  # with model.raw_points: the points of a surer cell take its class
    margin: PositiveInt = 1  # likewise: the context around a tile, in blocks of 16 cells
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
