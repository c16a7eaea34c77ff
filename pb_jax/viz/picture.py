"""A finished page, PNG or table: written to a file, or shown in a notebook."""

import html
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pb_jax.errors import InputError
from pb_jax.io.atomic import NoRoom, atomic_path

# How the files that we write begin: templates/base.html, figures.png_bytes and report/table.py.
_OWN_FILE = re.compile(
    rb"<!doctype html>.{,200}default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:"
    rb"|\x89PNG.{,40}Software\0pb-jax"
    # The PNGs of 0.1.0 name no maker, but their widths and resolutions give them away.
    rb"|\x89PNG.{14}(\x02\xbc|\x05\x78|\x08\x34|\x0a\xf0).{,30}Matplotlib.{,70}pHYs\0\0\x13\x39"
    rb"|\x89PNG.{14}\x05\x96.{,30}Matplotlib.{,70}pHYs\0\0\x13\xfe"
    rb'|(\xef\xbb\xbf)?"group","run","seed","step","points"',
    re.DOTALL,
)


@dataclass(frozen=True)
class Picture:
    """The file that `view` or `report` made. As the last line of a notebook's cell, it shows itself.

    Attributes:
        content: The bytes of the whole file.
        format: "html", "png" or "csv".
        height: The height in pixels of a page's frame in a notebook.

    Example:
        >>> Path("tile.html").write_bytes(pb_jax.view("tile.laz").content)
    """

    content: bytes = field(repr=False)
    format: str
    height: int = field(default=620, repr=False)

    def _repr_html_(self) -> str | None:
        if self.format != "html":
            return None
        # A frame keeps the page's styles and names apart from the notebook's, and from other pages.
        page, style = html.escape(self.content.decode()), f"width: 100%; height: {self.height}px; border: 0"
        return f'<iframe title="pb-jax" sandbox="allow-scripts" style="{style}" srcdoc="{page}"></iframe>'

    def _repr_png_(self) -> bytes | None:
        return self.content if self.format == "png" else None


def output_format(out: str | os.PathLike[str] | None, formats: Sequence[str]) -> str:
    """Return the one of `formats` that `out` ends in, or "html" without `out`. Refuses a bad `out` before any work."""
    if out is None:
        return "html"
    if (suffix := Path(out).suffix.lower()[1:]) not in formats:
        raise InputError(f"{out}: the name must end in .{' or .'.join(formats)}")
    _check_replaceable(Path(out))
    return suffix


def save(picture: Picture, out: str | os.PathLike[str]) -> None:
    """Write `picture` to `out`, which may hold only an earlier picture."""
    _check_replaceable(Path(out))  # again, since labelling a cloud may have taken hours
    try:
        with atomic_path(Path(out)) as scratch:
            scratch.write_bytes(picture.content)
    except NoRoom:  # which names the file and the cause already
        raise
    except OSError as error:
        raise InputError(f"{out}: cannot be written ({error.strerror}: {error.filename})") from error


def _check_replaceable(out: Path) -> None:
    if os.path.isdir(out):  # noqa: PTH112 - pathlib raises under a folder that cannot be entered
        raise InputError(f"{out}: this is a folder, not a file")
    if os.path.exists(out) and not _is_own_or_empty(out):  # noqa: PTH110
        raise InputError(
            f"{out}: already exists, and view or report did not write it; remove it or choose another --out"
        )


def _is_own_or_empty(path: Path) -> bool:
    if not (path.is_file() and os.access(path, os.R_OK)):
        return False
    with path.open("rb") as stream:
        start = stream.read(512)
    return not start or bool(_OWN_FILE.match(start))
