"""`view`: a cloud, its labels and the network's outputs, as a web page or a PNG."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from pb_jax.api.inputs import Classes, Columns, Item, PathLike, one_cloud
from pb_jax.api.planning.settling import class_table
from pb_jax.errors import InputError
from pb_jax.io import COLOUR, LABEL, PointCloud, ReadOptions, Source
from pb_jax.io.cloud import spans
from pb_jax.io.fields import canonical
from pb_jax.system.status import say
from pb_jax.viz.cloud.drawing import Drawing
from pb_jax.viz.cloud.fields import SHOWN_FIELDS, holds_prediction, layers_of
from pb_jax.viz.cloud.page import page_html
from pb_jax.viz.cloud.panels import panels_png
from pb_jax.viz.cloud.sample import Sample, matching_labels, take_sample
from pb_jax.viz.logged_warnings import logged_warnings
from pb_jax.viz.picture import Picture, output_format, save

if TYPE_CHECKING:
    from pb_jax.runs import Run

_PREDICTED = "the run's class"  # no file's field, since their names have no blanks


def view(
    cloud: Item,
    out: PathLike | None = None,
    *,
    run: "Run | PathLike | None" = None,
    truth: Item | None = None,
    field: str | None = None,
    classes: Classes = None,
    columns: Columns = None,
    up: str | None = None,
    units: str | None = None,
    layers: str | Sequence[str] | None = None,
    max_points: int = 300_000,
    cutaway: bool = False,
    title: str | None = None,
) -> Picture:
    """Draw a cloud with its classes, its errors and the model's other outputs.

    Args:
        cloud: A file, a `PointCloud` or an array of points.
        out: The .html page or .png picture to write. It replaces only what `view` or `report` wrote.
        run: A run that labels the cloud and names the classes. With `field`, it only names them.
        truth: A cloud of the same points in the same order, with their true classes.
        field: The field of `cloud` that holds an earlier prediction.
        classes: Names for the class codes, as in `train`, if there is no run.
        columns: The names of the columns of a text file without a header.
        up: The axis of the files that points up, if it is not z.
        units: The unit of the coordinates, such as "ft", in place of what the files state.
        layers: The only layers to draw, as in "truth,prediction". A layer is one way to colour the points.
        max_points: A larger cloud is drawn from a random sample of this size.
        cutaway: Whether to remove a room's ceiling.
        title: The heading, by default the file's name.

    Returns:
        The picture, as a page if there is no `out`. A notebook shows it.

    Example:
        >>> pb_jax.view("tile.laz", "tile.html", run="runs/mine")
    """
    if max_points < 1:
        raise InputError(f"max_points must be at least 1, not {max_points}")
    if run is not None and classes:
        raise InputError("a run has classes of its own; give either a run or classes")
    kind = output_format(out, ("html", "png"))
    table = class_table(classes)

    with logged_warnings() as logged:
        reading = ReadOptions(columns, up, units)
        source, true = one_cloud(cloud, reading), None if truth is None else one_cloud(truth, reading)
        field = None if field is None else _field_of(source, field)
        sample = take_sample(source, max_points, [*SHOWN_FIELDS, field or LABEL])
        true_codes = matching_labels(sample, true) if true else None
        if run is not None:
            from pb_jax.api.loading import load  # here, since it imports JAX

            run = load(run)
            table = run.classes
            if field is None:
                sample, field = _labelled_by(run, source, sample), _PREDICTED
        if field is None and truth is None and holds_prediction(sample.cloud.fields):
            say(f"Taking the class field of {source.name} as the prediction; name any other with --field")
        found, levels = layers_of(sample, table, field, true_codes)

    for each in filter(None, (source, true)):  # a picture is passed on, so it does not name the user's folders
        logged = [warning.replace(each.name, Path(each.name).name) for warning in logged]
    drawing = Drawing(Path(source.name).name, sample.cloud.xyz, sample.total, found, levels, cutaway, logged)
    if layers:
        drawing = drawing.with_layers(layers.split(",") if isinstance(layers, str) else layers)
    drawing = replace(drawing, title=title or drawing.title)
    picture = Picture(page_html(drawing) if kind == "html" else panels_png(drawing), kind)
    if out is not None:
        save(picture, out)
        say(f"Wrote {out}. {drawing.caption}")
    return picture


def _field_of(source: Source, name: str) -> str:
    present = list(next(source.chunks()).fields)
    if canonical(name) not in present:
        raise InputError(f"{source.name}: has no field {name!r}; its fields are {', '.join(present) or 'only x, y, z'}")
    return canonical(name)


def _labelled_by(run: "Run", source: Source, sample: Sample) -> Sample:
    """Return the sample with the run's outputs in place of any earlier ones. The run sees all of the cloud."""
    from pb_jax.api.predicting import Request, labelled

    request, parts = Request(extras=True, levels=run.settings.model.retro), []
    with labelled(run, source, request) as (fields_of, _):
        for span in spans(sample.total):
            rows = sample.rows[(sample.rows >= span.start) & (sample.rows < span.stop)] - span.start
            parts.append({name: values[rows] for name, values in fields_of(span).items()})
    outputs = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    outputs[_PREDICTED] = outputs.pop(LABEL)
    own = sample.cloud.fields
    kept = COLOUR if holds_prediction(own) else (*COLOUR, LABEL)  # an earlier prediction is no truth
    return replace(sample, cloud=PointCloud(sample.cloud.xyz, {n: own[n] for n in kept if n in own} | outputs))
