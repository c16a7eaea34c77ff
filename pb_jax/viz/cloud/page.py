"""A cloud's layers as one self-contained web page. The viewer itself is in `templates/`."""

from typing import Any

import numpy as np

from pb_jax.viz.cloud import oblique
from pb_jax.viz.cloud.layers import Drawing, Layer
from pb_jax.viz.templating import base64_text, render


def page_html(drawing: Drawing) -> bytes:
    body = drawing.xyz[oblique.framed(drawing.xyz)]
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
    }
    return render("view.html", drawing=drawing, cloud=cloud)


def _packed(layer: Layer) -> dict[str, Any]:
    wide = layer.palette is not None and len(layer.palette) > 256
    return {
        "title": layer.title,
        "values": base64_text(layer.values.astype("<u2" if wide else "u1")),
        "palette": None if layer.palette is None else np.rint(layer.palette * 255).astype(int).tolist(),
        "names": list(layer.names),
        "counts": layer.counts().tolist() if layer.names else [],
        "ends": layer.ends,
        "note": layer.note,
        "arrows": None if layer.arrows is None else base64_text(np.rint(layer.arrows * 127).astype(np.int8)),
    }
