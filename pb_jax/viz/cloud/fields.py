"""Decides which fields of a cloud are the truth, the prediction and the network's other outputs."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from pb_jax.config.classes import MAX_CLASSES, ClassTable
from pb_jax.errors import InputError
from pb_jax.io import COLOUR, LABEL
from pb_jax.system.status import warn
from pb_jax.viz.cloud import layers
from pb_jax.viz.cloud.layers import Layer
from pb_jax.viz.cloud.sample import Sample

_DIRECTION = ("direction_x", "direction_y", "direction_z")
_LEVELS = tuple(f"level_{level}" for level in range(1, 17))
_PROBABILITIES = {
    "confidence": ("viridis", "Probability of the predicted class"),
    "boundary": ("plasma", "Probability of lying on a boundary"),
}
_OUTPUTS = (*_PROBABILITIES, *_DIRECTION, *_LEVELS)
# `predict` prefixes an output whose name the file uses for something else.
SHOWN_FIELDS = (LABEL, *COLOUR, *_OUTPUTS, *(f"predicted_{name}" for name in _OUTPUTS))


def _outputs_in(fields: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return the fields that `predict --extras` or `--levels` wrote, but not a scanner's integer `confidence`."""
    found = {name: fields.get(f"predicted_{name}", fields.get(name)) for name in _OUTPUTS}
    return {name: v for name, v in found.items() if v is not None and (name in _LEVELS or v.dtype.kind == "f")}


def holds_prediction(fields: Mapping[str, np.ndarray]) -> bool:
    """Return whether the cloud is recognisably a result of `predict`."""
    return not _outputs_in(fields).keys().isdisjoint({"confidence", _LEVELS[0]})


def layers_of(
    sample: Sample, classes: ClassTable | None, field: str | None, truth: np.ndarray | None
) -> tuple[list[Layer], list[Layer]]:
    """Return the layers that the sample's fields allow, and those of the pyramid's levels from coarse to fine.

    `field` holds the prediction, and `truth` [n] the true codes; the class field fills in for the one not given.
    """
    fields, outputs = sample.cloud.fields, _outputs_in(sample.cloud.fields)
    codes = _class_codes(fields, field, truth)
    coarser = {name.replace("level_", "Level "): outputs[name] for name in reversed(_LEVELS) if name in outputs}
    codes = {title: _integer_codes(sample.name, title, values) for title, values in (codes | coarser).items()}
    if classes is None and codes.keys() >= {"Truth", "Prediction"}:
        _warn_of_unmatched(codes["Truth"], codes["Prediction"])
    by_class = layers.class_layers(codes, classes or _class_per_code(sample.name, codes)) if codes else {}

    rgb = np.column_stack([fields[name] for name in COLOUR]) if fields.keys() >= set(COLOUR) else np.zeros(0)
    # Files without colour often store zeros.
    found = [layers.colour_layer(rgb) if rgb.any() else layers.height_layer(sample.cloud.xyz[:, 2])]
    found += [layer for title, layer in by_class.items() if title not in coarser]
    if by_class.keys() >= {"Truth", "Prediction"}:
        found.append(layers.error_layer(by_class["Truth"], by_class["Prediction"]))
    for name, (colormap, note) in _PROBABILITIES.items():
        if name in outputs:
            found.append(layers.probability_layer(name.title(), outputs[name], colormap, note))
    if outputs.keys() >= set(_DIRECTION):
        vectors = np.column_stack([outputs[name] for name in _DIRECTION])
        found.append(layers.direction_layer(vectors, outputs.get("boundary"), by_class.get("Prediction", found[0])))
    levels = [by_class[title] for title in coarser]
    if levels and "Prediction" in by_class:
        levels.append(replace(by_class["Prediction"], title="Level 0", note="The prediction"))
    return found, levels


def _class_codes(
    fields: Mapping[str, np.ndarray], field: str | None, truth: np.ndarray | None
) -> dict[str, np.ndarray]:
    own = fields.get(LABEL)
    varied = own if own is not None and own.min() < own.max() else None  # one code throughout means unlabelled
    if field not in (None, LABEL):
        found = {"Truth": varied if truth is None else truth, "Prediction": fields[str(field)]}
    elif field or truth is not None or holds_prediction(fields):
        found = {"Truth": truth, "Prediction": own}
    else:
        found = {"Classes": own}  # nothing says whether a person or a model gave them
    return {title: codes for title, codes in found.items() if codes is not None}


def _warn_of_unmatched(truth: np.ndarray, prediction: np.ndarray) -> None:
    """Warn of true codes that are never predicted: a run may have merged them, which the files do not tell."""
    if unmatched := [str(code) for code in np.setdiff1d(truth, prediction) if code >= 0]:
        warn(
            f"the true codes {', '.join(unmatched)} are never predicted, so they count as errors. "
            "If the run merges or ignores them, give --run, or its --class options"
        )


def _integer_codes(name: str, title: str, codes: np.ndarray) -> np.ndarray:
    codes = np.where(np.isfinite(codes), codes.astype(np.float64), -1)
    if (codes != np.round(codes)).any():
        raise InputError(f"{name}: the field for {title.lower()} holds fractions, not class codes")
    return codes.astype(np.int64)


def _class_per_code(name: str, codes: Mapping[str, np.ndarray]) -> ClassTable:
    present = [code for code in np.unique(np.concatenate(list(codes.values()))).tolist() if code >= 0] or [0]
    if len(present) > MAX_CLASSES:
        raise InputError(f"{name}: has {len(present)} class codes, above the limit of {MAX_CLASSES}; use --class")
    return ClassTable(tuple(f"code {code}" for code in present), tuple((code,) for code in present))
