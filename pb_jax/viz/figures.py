"""What all Matplotlib figures here share."""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from matplotlib import style
from matplotlib.artist import Artist
from matplotlib.figure import Figure

_STYLE = {
    "text.parse_math": False,  # a user's $ is a dollar sign
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "0.9",
    "legend.frameon": False,
}


@contextmanager
def plain_style() -> Iterator[None]:
    """Apply our Matplotlib style inside the block, whatever style the user's notebook has set."""
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # drawn as a box
        yield


def add_legend(parent: Any, handles: Sequence[Artist], names: Sequence[str], **options: Any) -> None:
    """Add a legend to axes or a figure."""
    # Names are set afterwards, since Matplotlib before 3.10 drops those that start with `_`.
    legend = parent.legend(handles, ["entry"] * len(handles), **options)
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set_text(name)


def png_bytes(figure: Figure, dpi: int) -> bytes:
    """Return the figure as a PNG that names pb-jax as its maker, by which `picture.save` knows it."""
    stream = io.BytesIO()
    figure.savefig(stream, format="png", dpi=dpi, metadata={"Software": "pb-jax"}, pil_kwargs={"compress_level": 3})
    return stream.getvalue()
