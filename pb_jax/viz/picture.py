"""A finished page or PNG: written to a file, or shown in a notebook."""

import html
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from pb_jax.errors import InputError
from pb_jax.io.atomic import NoRoom, atomic_path


@dataclass(frozen=True)
class Picture:
    """What `view` and `report` return. As the last line of a notebook's cell, it shows itself."""

    content: bytes = field(repr=False)  # the whole file
    format: str  # "html" or "png"
    height: int = field(default=620, repr=False)  # pixels, of a page's frame in a notebook

    def _repr_html_(self) -> str | None:
        if self.format != "html":
            return None
        # A frame keeps the page's styles and names apart from the notebook's, and from other pages.
        page, style = html.escape(self.content.decode()), f"width: 100%; height: {self.height}px; border: 0"
        return f'<iframe title="pb-jax" sandbox="allow-scripts" style="{style}" srcdoc="{page}"></iframe>'

    def _repr_png_(self) -> bytes | None:
        return self.content if self.format == "png" else None


def format_for(out: Path | None, inputs: Iterable[Path] = ()) -> str:
    """The format that `out` names, or a page without one. Refuses a bad `out` before any work is done."""
    if out is None:
        return "html"
    if out.suffix.lower() not in (".html", ".png"):
        raise InputError(f"{out}: a picture's name ends in .html or .png")
    if os.path.isdir(out):  # noqa: PTH112 - pathlib raises under a folder that cannot be entered
        raise InputError(f"{out}: this is a folder, not a file")
    if os.path.realpath(out) in map(os.path.realpath, inputs):
        raise InputError(f"{out}: is one of the inputs, which are never overwritten; choose another --out")
    return out.suffix.lower()[1:]


def save(picture: Picture, out: Path) -> None:
    try:
        with atomic_path(out) as scratch:
            scratch.write_bytes(picture.content)
    except NoRoom:  # which names the file and the cause already
        raise
    except OSError as error:
        raise InputError(f"{out}: cannot be written ({error.strerror}: {error.filename})") from error
