"""A cloud's layers as one self-contained web page. The viewer itself is in `templates/`."""

from typing import Any

import numpy as np

from pb_jax.viz.cloud import oblique
from pb_jax.viz.cloud.drawing import Drawing
from pb_jax.viz.cloud.layers import Layer
from pb_jax.viz.templating import base64_text, render

_TOLD_WHEN_PICKED = ("Classes", "Truth", "Prediction", "Confidence")


def page_html(drawing: Drawing) -> bytes:
    """Return a page that holds the points, their layers and the viewer."""
    body = drawing.xyz[oblique.without_strays(drawing.xyz)]
    # Subtracted in float64: float32, which is all that WebGL has, is half a metre coarse at UTM's northings.
    origin = (body.min(axis=0) + body.max(axis=0)) / 2
    floor, ceiling = np.quantile(body[:, 2] - origin[2], (0.01, 0.99))
    cloud = {
        "origin": origin.tolist(),
        "xyz": base64_text((drawing.xyz - origin).astype("<f4")),
        "half": (body.max(axis=0) - origin).tolist(),
        "spacing": oblique.point_spacing(drawing.xyz),
        "azimuth": oblique.AZIMUTH,
        "elevation": oblique.ELEVATION,
        "cut": floor + oblique.CEILING * (ceiling - floor) if drawing.cutaway else None,
        "layers": [_packed(layer) for layer in (*drawing.layers, *drawing.levels)],
        "leftOut": [_packed(layer) for layer in drawing.left_out if layer.title in _TOLD_WHEN_PICKED],
    }
    return render("view.html", drawing=drawing, cloud=cloud)


def _packed(layer: Layer) -> dict[str, Any]:
    return {
        "title": layer.title,
        "values": base64_text(layer.values.astype("<u2" if len(layer.palette) > 256 else "u1")),
        "palette": np.rint(layer.palette * 255).astype(int).tolist(),
        "names": list(layer.names),
        "byClass": layer.by_class,
        "ends": layer.ends,
        "note": layer.note,
        "arrows": None if layer.arrows is None else base64_text(np.rint(layer.arrows * 127).astype(np.int8)),
    }
