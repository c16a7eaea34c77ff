"""What an input feature is, and the set of them that one model reads."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from pb_jax.config import Settings
from pb_jax.config.settings import DataSettings
from pb_jax.errors import InputError
from pb_jax.geometry.lowest_surface import LowestSurface
from pb_jax.io import LABEL
from pb_jax.io.fields import canonical
from pb_jax.scenes.measure import BLANK, ECHOES
from pb_jax.scenes.prepare import Preparation
from pb_jax.scenes.scene import CloudFacts, Scene
from pb_jax.system.status import warn

# Gives a value [n] for some rows of a scene, under the linear map [3, 3] of a crop's augmentation.
Attribute = Callable[[Scene, np.ndarray, np.ndarray], np.ndarray]

_MANY_GAPS = 0.05  # of a cloud's points


class Surroundings:
    """All the points [N, 3] of a crop or tile, and the lowest ones for some way around it."""

    def __init__(self, points: np.ndarray, grid: float) -> None:
        self.points, self._grid = points, grid
        self._lowest: LowestSurface | None = None

    @property
    def lowest(self) -> LowestSurface:
        """Their lowest surface, in pixels of which twelve span a block of 16 cells."""
        # Not a `cached_property`, whose one lock in Python 3.11 would make all threads take turns.
        self._lowest = self._lowest or LowestSurface(self.points, self._grid * 4 / 3)
        return self._lowest


class CropView(NamedTuple):
    """The n points of one crop, as a feature's `compute` receives them."""

    scene: CloudFacts
    cells: np.ndarray  # [n] records of the scene
    points: np.ndarray  # [n, 3] metres from the crop's centre, augmented
    attributes: Mapping[str, np.ndarray]  # each [n]
    matrix: np.ndarray  # [3, 3] the augmentation's linear map
    settings: Settings
    rng: np.random.Generator | None  # only in training
    surroundings: Surroundings

    def field(self, name: str) -> np.ndarray:
        """Return the values [n] of one of the feature's `fields`, averaged over each cell."""
        return self.scene.field(self.cells, canonical(name))


@dataclass(frozen=True, eq=False)
class Feature:
    """An input of the network that is computed for each crop, on the host.

    Args:
        width: The number of channels.
        compute: A function from a `CropView` of n points to values [n, width], or [n].
        fields: The fields of the cloud that `compute` reads.
        turns: Whether the channels are a vector that turns with the crop.
        attributes: Values that are looked up before augmentation, and that then follow each point through it.
        portable: Whether a point gets the same value in every crop. Only then can the model label raw points, in
            large tiles.

    Example:
        def ndvi(crop):
            infrared, red = crop.field("nir"), crop.field("red")
            return (infrared - red) / np.maximum(infrared + red, 1)

        pb_jax.train(data, out, features={"ndvi": pb_jax.Feature(1, ndvi, fields=("nir", "red"), portable=True)})
    """

    width: int
    compute: Callable[[CropView], np.ndarray]
    fields: tuple[str, ...] = ()
    turns: bool = False
    attributes: Mapping[str, Attribute] = field(default_factory=dict)
    portable: bool = False


def bare(name: str) -> str:
    """Return a feature's name without the "field:" or "builtin:" that says which of two is meant."""
    return name.removeprefix("field:").removeprefix("builtin:")


def _standardised(names: tuple[str, ...], view: CropView) -> np.ndarray:
    scaling = {name: moments for name, *moments in view.settings.data.scaling}
    return np.column_stack([(view.field(name) - scaling[name][0]) / scaling[name][1] for name in names])


@dataclass(frozen=True)
class FeatureSet:
    """The features that `data.features` names. A name that `known` lacks is read as a field of the cloud."""

    data: DataSettings
    known: tuple[tuple[str, Feature], ...]  # of two with one name, the later counts

    @functools.cached_property
    def plain(self) -> dict[str, tuple[str, ...]]:
        """The features that are plain fields, each with the fields that hold its channels."""
        known, channels, found = dict(self.known), dict(self.data.channels), {}
        for name in self.data.features:
            if name.removeprefix("builtin:") not in known:
                if (own := canonical(bare(name))) == LABEL:
                    raise InputError(f"data.features: {name!r} is what the model predicts, so it cannot be an input")
                found[name] = tuple(f"{own}_{i}" for i in range(channels.get(own, 0))) or (own,)
        return found

    @functools.cached_property
    def by_name(self) -> dict[str, Feature]:
        """Each feature, in the order of the channels."""
        plain = {
            name: Feature(len(own), functools.partial(_standardised, own), own, portable=True)
            for name, own in self.plain.items()
        }
        return {name: plain.get(name) or dict(self.known)[bare(name)] for name in self.data.features}

    @functools.cached_property
    def columns(self) -> dict[str, slice]:
        """Where each feature lies among a batch's channels."""
        ends = np.cumsum([one.width for one in self.by_name.values()]).tolist()
        return {name: slice(end - one.width, end) for (name, one), end in zip(self.by_name.items(), ends, strict=True)}

    @property
    def width(self) -> int:
        """The number of channels of all features together."""
        return sum(one.width for one in self.by_name.values())

    @property
    def crop_bound(self) -> list[str]:
        """The features whose value depends on the crop."""
        return [name for name, one in self.by_name.items() if not one.portable or one.attributes]

    def preparation(self, *, labelled: bool, normals: bool = False) -> Preparation:
        """Return how clouds must be prepared for these features. `normals` stores them even if none reads them."""
        fields = dict.fromkeys(canonical(name) for one in self.by_name.values() for name in one.fields)
        normals = normals or "normal" in map(bare, self.by_name.keys() - self.plain.keys())
        return Preparation.of(self.data, tuple(fields), labelled=labelled, normals=normals)

    def attributes(self, scene: Scene, rows: np.ndarray, matrix: np.ndarray) -> dict[str, np.ndarray]:
        """Look up the attributes [n] that any of the features asks for."""
        lookups = {name: lookup for one in self.by_name.values() for name, lookup in one.attributes.items()}
        return {name: lookup(scene, rows, matrix) for name, lookup in lookups.items()}

    def compute(self, view: CropView, blank: frozenset[str] = frozenset()) -> np.ndarray:
        """Return the network's input [n, width]. Features that are `blank`, or that the cloud lacks, are zero."""
        result, lacking = np.zeros((len(view.cells), self.width), np.float32), self.lacking(view.scene)
        for name, feature in self.by_name.items():
            values = np.asarray(feature.compute(view))  # even if unused, so that it draws its random numbers
            if values.size != len(result) * feature.width or len(values) != len(result):
                expected = f"[{len(result)}, {feature.width}]"
                raise InputError(f"the feature {name!r} must give values {expected}, not {list(values.shape)}")
            if name not in blank and name not in lacking:
                result[:, self.columns[name]] = values.reshape(len(result), -1)
        if not np.isfinite(result.sum(dtype=np.float64)):
            name = next(name for name, own in self.columns.items() if not np.isfinite(result[:, own]).all())
            raise InputError(f"{view.scene.name}: the feature {name!r} has values that are not finite")
        return result

    def lacking(self, scene: CloudFacts) -> list[str]:
        """Return the features of which the cloud lacks a field, or leaves all fields blank."""
        found = []
        for name, feature in self.by_name.items():
            fields = list(map(canonical, feature.fields))
            if missing := [one for one in fields if one not in scene.field_ranges]:
                raise InputError(f"{scene.name}: was prepared without the field {missing[0]!r}; prepare it again")
            ranges = {one: scene.field_ranges[one] for one in fields if name not in self.plain}
            blank = [low >= 0 and high <= BLANK.get(one, 0) for one, (low, high) in ranges.items()]
            if (blank and all(blank)) or any(scene.gaps.get(one) == scene.points for one in fields):
                found.append(name)
        return found

    def check(self, scene: CloudFacts, settings: Settings) -> None:
        """Refuse a cloud that lacks a feature, unless the model is trained to do without that one."""
        optional = settings.augment.drop if settings.augment.drop_probability else ()
        for name in self.lacking(scene):
            fields, advice = self.by_name[name].fields, f"train a model with {bare(name)} in augment.drop"
            if bare(name) in optional:
                continue
            if fields != ECHOES:
                raise InputError(
                    f"{scene.name}: the model needs {bare(name)}, but this cloud has no values for "
                    f"{', '.join(fields)}; {advice}, or one whose data.features leaves it out"
                )
            # Open ground gives single echoes too, so this may be an ordinary tile of the survey.
            warn(f"{scene.name} has no multiple echoes, which this model relies on to find vegetation; {advice}")
        for name, count in scene.gaps.items():
            if _MANY_GAPS < count / scene.points < 1:
                warn(f"{scene.name}: {count:,} points have no {name}, and are given the median")
